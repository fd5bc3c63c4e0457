"""Protobuf messages as plain records, by their schemas in the registry alone.

confluent-kafka's deserialiser needs a generated class, so this builds one from the schema, with
that library's own steps.
"""

import io
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import json_format, message_factory
from google.protobuf.empty_pb2 import Empty


class ProtobufRecords:
    def __init__(self, client: SchemaRegistryClient) -> None:
        self._client = client
        self._steps = ProtobufDeserializer(Empty, {"use.deprecated.format": False}, client)
        self._classes: dict[tuple[int, ...], Any] = {}

    def __call__(self, payload: bytes) -> dict[str, Any]:
        """Fields have their names from the schema, and their defaults where Protobuf omits them."""
        schema = SchemaId("PROTOBUF")
        body = schema.from_bytes(io.BytesIO(payload)).read()
        key = (schema.id or 0, *(schema.message_indexes or [0]))
        if key not in self._classes:
            self._classes[key] = self._message_class(*key)
        return json_format.MessageToDict(
            self._classes[key].FromString(body),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )

    def _message_class(self, schema_id: int, *indexes: int) -> Any:
        schema = self._client.get_schema(schema_id, fmt="serialized")
        file, pool = self._steps._get_parsed_schema(schema)
        found = self._steps._get_message_desc(pool, pool.FindFileByName(file.name), list(indexes))
        return message_factory.GetMessageClass(found)
