import logging
import time

from support.deployment import config_with
from tensortide_services.dev.process import wait_until
from tensortide_services.kafka import clients
from tensortide_services.kafka.client_log import ClientLogFilter


def test_an_outage_is_logged_in_a_few_lines(mock_kafka, caplog, monkeypatch):
    attempts = []
    counting = lambda record: attempts.append(record) or True  # noqa: E731
    monkeypatch.setattr(clients._log, "filters", [counting, ClientLogFilter()])
    kafka = {"bootstrap.servers": mock_kafka.servers, "reconnect.backoff.ms": 5}
    config = config_with(kafka=kafka | {"reconnect.backoff.max.ms": 10})
    mock_kafka.set_down()
    producers = [clients.new_producer(config, {}) for _ in range(10)]

    def poll():
        for producer in producers:
            producer.poll(0)
        time.sleep(0.02)
        return len(attempts) >= 60

    wait_until(poll)
    assert 1 <= len(caplog.records) <= 6, caplog.text
    assert "Connection refused" in caplog.text


def test_a_lasting_failure_is_logged_again():
    now = [0]
    passes = ClientLogFilter(lambda: now[0]).filter

    def line(text):
        return logging.makeLogRecord({"msg": text, "levelno": logging.ERROR})

    assert passes(line("FAIL [a#consumer-1] b1:9092: refused (after 3ms in state CONNECT)"))
    assert not passes(line("FAIL [a#producer-2] b2:9092: refused (after 0ms in state UP)"))
    assert passes(line("FAIL [a#producer-2] b2:9092: SASL authentication error"))
    now[0] = 31
    assert passes(line("FAIL [a#producer-2] b2:9092: refused"))
