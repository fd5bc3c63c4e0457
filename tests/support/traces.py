"""Looking for an id's bytes wherever a model is stored."""

import base64
from zipfile import ZipFile

from support.stored_models import dump_keys


def redis_holds(connection, text):
    keys = dump_keys(connection)
    values = (base64.b64decode(value) for _, *encoded in keys.values() for value in encoded)
    return any(text in key for key in keys) or any(text.encode() in value for value in values)


def file_holds(path, text):
    with ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    return text.encode() in content or text.encode("utf-32-le") in content
