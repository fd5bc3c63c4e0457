import base64
import io
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from google.protobuf import descriptor_pb2, text_format

from support.events import VALUED, configure, listed, message
from tensortide.config.root import RegistryConfig
from tensortide.ingest.events.decoder import Decoder
from tensortide_services.kafka.schema_registry import RegistryUnavailableError, translator

fastavro = pytest.importorskip("fastavro")

AVRO = {
    "type": "record",
    "name": "Sale",
    "fields": [
        {"name": "u", "type": ["null", "long"]},
        {"name": "i", "type": {"type": "enum", "name": "Item", "symbols": ["tea", "jam"]}},
        {"name": "t", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "v", "type": "double"},
    ],
}
PROTO = text_format.Parse(
    """
    syntax: "proto3" package: "shop" dependency: "google/protobuf/timestamp.proto"
    message_type {name: "Buyer" field {name: "user_id" number: 1 type: TYPE_INT64}}
    message_type {
        name: "Sale"
        field {name: "buyer" number: 1 type: TYPE_MESSAGE type_name: ".shop.Buyer"}
        field {name: "i" number: 2 type: TYPE_STRING label: LABEL_REPEATED}
        field {name: "t" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"}
        field {name: "v" number: 4 type: TYPE_DOUBLE}
    }""",
    descriptor_pb2.FileDescriptorProto(),
)
SCHEMAS = {
    "1": {"schema": json.dumps(AVRO)},
    "2": {"schemaType": "JSON", "schema": '{"type": "object"}'},
    "3": {"schemaType": "XML", "schema": "<sale/>"},
    "4": {"schemaType": "PROTOBUF", "schema": base64.b64encode(PROTO.SerializeToString()).decode()},
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        number = self.path.removeprefix("/schemas/ids/").partition("?")[0]
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:hunter2").decode():
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        elif self.server.failing:
            status, body = 503, {"error_code": 50301, "message": "Starting"}
        elif int(number) >= 2**31:
            status, body = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        elif schema := SCHEMAS.get(number):
            status, body = 200, schema
        else:
            status, body = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.failing = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def decoder(registry, password="hunter2", **keys):
    table = RegistryConfig(f"http://127.0.0.1:{registry.server_port}", "me", password)
    config = msgspec.structs.replace(configure(**VALUED, **keys), schema_registry=table)
    return Decoder(config, translator(config))


def framed(schema, body):
    return b"\0" + schema.to_bytes(4) + body


def avro(user):
    body = io.BytesIO()
    sale = {"u": user, "i": "tea", "t": datetime.fromtimestamp(1.5, UTC), "v": 2.5}
    fastavro.schemaless_writer(body, AVRO, sale)
    return framed(1, body.getvalue())


def test_avro_json_schema_and_plain_json_share_a_topic(registry):
    plain = message(u="7", i="jam", t=9, v=1)
    events, rejects, _ = decoder(registry).decode([avro(7), framed(2, plain), plain])
    assert listed(events) == [("7", "tea", 1.5, 2.5), ("7", "jam", 9, 1), ("7", "jam", 9, 1)]
    assert not rejects


def test_protobuf_needs_no_generated_class(registry):
    # The file's second message: buyer 7, two items, second 9, and a value of 0, which is left out.
    sale = framed(4, b"\x02\x02" + b"\x0a\x02\x08\x07\x12\x01a\x12\x01b\x1a\x02\x08\x09")
    ours = decoder(registry, modes=["buyer.user_id", "i", "$key.user_id"], explode="i")
    events, rejects, _ = ours.decode([sale], [framed(4, b"\0\x08\x05")])
    assert (listed(events), rejects) == ([("7", "a", "5", 9, 0), ("7", "b", "5", 9, 0)], [])


def test_bad_messages_are_rejected_with_their_own_bytes(registry):
    bad = {
        avro(None): "'u' is missing",
        avro(7)[:-3]: "not a record of schema 1",
        framed(2, b"{"): "not a record of schema 2",
        framed(3, b"x"): "XML",
        framed(4, b"\x02\x08"): "not a record of schema 4",
        framed(4, b"\0\xff"): "not a record of schema 4",
        framed(9, b"x"): "no schema 9",
        framed(2**31, b"x"): "no schema 2147483648",
        b"\0\0": "too short",
    }
    events, rejects, _ = decoder(registry).decode([*bad, avro(7)])
    assert len(events) == 1
    assert [reject.payload for reject in rejects] == list(bad)
    assert all(bad[reject.payload] in reject.reason for reject in rejects)


def test_an_outage_rejects_nothing(registry):
    ours, registry.failing = decoder(registry), True
    with pytest.raises(RegistryUnavailableError, match="503"):
        ours.decode([avro(7)])
    registry.failing = False
    assert len(ours.decode([avro(7)]).events) == 1


def test_a_wrong_password_rejects_nothing_and_is_not_shown(registry):
    with pytest.raises(RegistryUnavailableError, match=r"^the Schema Registry answers HTTP 401$"):
        decoder(registry, "hunter3").decode([avro(7)])


def test_a_login_in_the_url_works_and_is_not_logged(registry, caplog):
    caplog.set_level("INFO")
    table = RegistryConfig(f"http://me:hunter%32@127.0.0.1:{registry.server_port}")
    translate = translator(msgspec.structs.replace(configure(**VALUED), schema_registry=table))
    assert json.loads(translate(avro(7)))["u"] == 7
    assert "/schemas/ids/1" in caplog.text
    assert "hunter" not in caplog.text
