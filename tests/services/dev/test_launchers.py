import signal
import socket
import sys

import pytest
import redis
from confluent_kafka import KafkaError, KafkaException, Producer

from tensortide.errors import TensortideError
from tensortide_services.dev.process import Process, wait_until

PARENT = """
import sys, time
from pathlib import Path
from tensortide_services.dev.redis_server import RedisServer
server = RedisServer(Path(sys.argv[1]))
print(server.port, flush=True)
time.sleep(300)
"""


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_children_end_when_their_parent_is_killed(tmp_path):
    with Process([sys.executable, "-c", PARENT, tmp_path], tmp_path / "parent.log") as parent:
        port = int(wait_until(lambda: parent.output.strip(), running=[parent]))
        assert listens(port)
        parent.signal(signal.SIGKILL)
        wait_until(lambda: not listens(port), timeout=30)


def test_a_server_that_cannot_start_says_why(start_redis):
    with pytest.raises(TensortideError, match="no-such-setting"):
        start_redis({"no-such-setting": 1})


def test_redis_restarts_with_what_it_saved(start_redis):
    server = start_redis({"appendonly": "yes", "appendfsync": "always"})
    redis.Redis.from_url(server.url).set("key", "kept")
    server.restart()
    assert redis.Redis.from_url(server.url).get("key") == b"kept"


def test_kafka_creates_topics_and_fails_on_request(mock_kafka):
    mock_kafka.create_topic("events", 7)
    mock_kafka.set_leader("events", 0, 2)
    mock_kafka.set_round_trip(1)
    producer = Producer({"bootstrap.servers": mock_kafka.servers, "log_level": 0})
    partitions = producer.list_topics("events", timeout=30).topics["events"].partitions
    assert (len(partitions), partitions[0].leader) == (7, 2)

    mock_kafka.fail_produce_requests([KafkaError.MSG_SIZE_TOO_LARGE])
    errors = []
    for _ in range(2):
        producer.produce("events", b"", on_delivery=lambda error, _: errors.append(error))
        producer.flush()
    assert errors == [KafkaError.MSG_SIZE_TOO_LARGE, None]

    mock_kafka.set_down()
    with pytest.raises(KafkaException):
        producer.list_topics(timeout=0.3)
    mock_kafka.set_up()
    assert "events" in producer.list_topics(timeout=30).topics
