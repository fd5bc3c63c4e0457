"""Avro, Protobuf and JSON Schema events, whose schemas are in a Schema Registry."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

from tensortide.config.root import Config, RegistryConfig
from tensortide.errors import InputError, TensortideError
from tensortide.ingest.events.message_fields import Translate

_SCHEMA_NOT_FOUND = 40403
_LOGIN_IN_URL = re.compile(r"(?<=//)([^/]*)@")


class RegistryUnavailableError(TensortideError):
    """No message is to blame: decode the same ones again later."""


def translator(config: Config) -> Translate | None:
    """What the decoder needs for messages in the registry's framing, if one is configured."""
    if config.schema_registry is None:
        return None
    try:
        return _Translator(config.schema_registry)
    except ImportError:
        raise InputError(
            "[schema_registry] needs an extra: pip install 'tensortide[schema-registry]'"
        ) from None
    except (ValueError, OSError) as error:
        cause = f"ca_file: {error}" if isinstance(error, OSError) else "the url cannot be used"
        raise InputError(f"[schema_registry] {cause}") from None


class _Translator:
    def __init__(self, registry: RegistryConfig) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient
        from confluent_kafka.schema_registry.avro import AvroDeserializer
        from confluent_kafka.schema_registry.json_schema import JSONDeserializer

        # The HTTP client logs each URL that it asks for.
        url = _LOGIN_IN_URL.sub("", registry.url)
        settings: dict[str, Any] = {"url": url, "timeout": 5, "max.retries": 0}
        if registry.username:
            settings["basic.auth.user.info"] = f"{registry.username}:{registry.password or ''}"
        elif login := _LOGIN_IN_URL.search(registry.url):
            settings["basic.auth.user.info"] = unquote(login[1])
        if registry.ca_file:
            settings["ssl.ca.location"] = registry.ca_file
        self._client = SchemaRegistryClient(settings)
        self._deserializers: dict[str | None, Callable[[bytes], Any]] = {
            "AVRO": AvroDeserializer(self._client),
            # The decoder checks the fields that it reads, and validation may fetch any URL that
            # a schema refers to.
            "JSON": JSONDeserializer(
                None,
                None,
                self._client,
                {"validate": False, "subject.name.strategy": lambda *_: None},
            ),
        }
        with suppress(ImportError):
            from tensortide_services.kafka.protobuf import ProtobufRecords

            # A client caches a schema in the first format that it is asked for.
            self._deserializers["PROTOBUF"] = ProtobufRecords(SchemaRegistryClient(settings))

    def __call__(self, payload: bytes) -> bytes:
        if len(payload) <= 5:
            raise InputError("too short for a Schema Registry message")
        schema_id = int.from_bytes(payload[1:5])
        try:
            kind = self._client.get_schema(schema_id).schema_type or "AVRO"
        except Exception as error:
            # An id past Java's int gets a plain 404, which otherwise means a wrong URL.
            unknown = (_SCHEMA_NOT_FOUND, 404) if schema_id >= 2**31 else (_SCHEMA_NOT_FOUND,)
            if getattr(error, "error_code", None) in unknown:
                raise InputError(f"the Schema Registry has no schema {schema_id}") from None
            raise _unavailable(error) from None
        if kind == "PROTOBUF" and kind not in self._deserializers:
            # The messages are sound, so they wait.
            raise RegistryUnavailableError(
                f"schema {schema_id} needs an extra: pip install 'tensortide[protobuf]'"
            )
        if kind not in self._deserializers:
            raise InputError(f"schema {schema_id} is {kind}, not Avro, Protobuf or JSON Schema")
        try:
            record = self._deserializers[kind](payload)
            return msgspec.json.encode(record, enc_hook=str)
        except Exception as error:
            # A schema's references are fetched only now. Bad bytes raise errors of many kinds.
            if hasattr(error, "http_status_code") or type(error).__module__.startswith("httpx"):
                raise _unavailable(error) from None
            raise InputError(f"not a record of schema {schema_id}: {error!r:.200}") from None


def _unavailable(error: Exception) -> RegistryUnavailableError:
    status = getattr(error, "http_status_code", None)
    cause = f"answers HTTP {status}" if status else f"does not answer ({type(error).__name__})"
    return RegistryUnavailableError(f"the Schema Registry {cause}")
