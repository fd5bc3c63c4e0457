import pytest

from support.events import VALUED, configure
from tensortide.ingest.files.options import FileOptions
from tensortide.ingest.files.reading import EventFile


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a file with the columns u, i, t and v."""

    def read(content, config=None, **options):
        path = tmp_path / "events [1]*"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        file = EventFile(path, FileOptions(**options))
        return file.read(config or configure(**file.defaults() or VALUED))

    return read
