"""What an operator relies on: health, logs, topics, secrets and sharing servers."""

import json
import logging
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException

from support.deployment import DEFAULTS, Deployment
from tensortide.config.root import parse_config
from tensortide.errors import TensortideError
from tensortide_services.kafka.clients import new_admin, new_consumer, new_producer
from tensortide_services.kafka.cluster import ensure_topics
from tensortide_services.runtime.health import Health
from tensortide_services.runtime.logs import JsonFormatter

EVENT = {"user": "a", "item": "x", "t": 1}
LOCAL = {"local_below": 10**6}


def config_with(**tables):
    return parse_config({"name": "shop", "events": DEFAULTS["events"], **tables})


def wait_for_readiness(deployment, process, text):
    deployment.wait(lambda: text in process.get("/readyz")[1])
    assert process.get("/readyz")[0] == (200 if text == "ok" else 503)
    assert process.get("/livez")[0] == 200


def test_services_wait_for_what_is_down_and_say_so(deploy, mock_kafka, start_redis):
    redis = start_redis({"requirepass": "hunter2"})
    deployment = deploy(mock_kafka, redis.url.replace("//", "//:hunter2@"))
    redis.kill()
    mock_kafka.set_down()
    both = deployment.start("partitioner"), deployment.start("aggregator")
    for awaited, mend in [("Kafka", mock_kafka.set_up), ("Redis", redis.start)]:
        for process in both:
            wait_for_readiness(deployment, process, f"waiting for {awaited}")
        mend()
    deployment.send([EVENT])
    wait_for_readiness(deployment, both[1], "waiting for the workers")
    worker = deployment.start("worker")
    deployment.wait_for_events(1)
    for process in deployment.processes:
        wait_for_readiness(deployment, process, "ok")

    mock_kafka.set_down()
    wait_for_readiness(deployment, worker, "waiting for Kafka")
    assert worker.metric("ready") == 0
    for process in deployment.processes:
        assert process.stop() == 0
        entries = [json.loads(line) for line in process.output.splitlines()]
        assert {entry["model"] for entry in entries} == {deployment.name}
        assert "hunter2" not in process.output


def test_models_share_kafka_and_redis(deploy, kafka, redis_url, tmp_path):
    first = deploy(pipeline=LOCAL)
    (tmp_path / "second").mkdir()
    second = Deployment(
        tmp_path / "second", f"{first.name}-2", kafka.servers, redis_url, False, pipeline=LOCAL
    )
    with second:
        for deployment, users in [(first, "ab"), (second, "cde")]:
            deployment.send([EVENT | {"user": user} for user in users])
            deployment.start("partitioner")
            deployment.start("aggregator")
        for deployment, users in [(first, "ab"), (second, "cde")]:
            deployment.wait_for_events(len(users))
            assert deployment.store.load().ids[0] == list(users)


def test_a_service_whose_loop_stands_still_is_not_alive():
    now = [0]
    health = Health(lambda: now[0])
    assert (health.why_not_alive(), health.why_not_ready()) == (None, "starting")
    health.started = True
    now[0] = 700
    assert health.why_not_alive() == health.why_not_ready() == "stuck for 700 s"
    health.note_turn()
    assert health.why_not_alive() is health.why_not_ready() is None


def test_no_secret_reaches_a_log():
    config = config_with(
        kafka={"sasl.password": 'one"1', "ssl.key.password": "two2", "sasl.username": "reader"},
        redis={"url": "redis://user:thr%40ee@localhost", "password": "four4"},
    )
    error = ValueError('reader one"1 two2 thr@ee thr%40ee four4')
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (ValueError, error, None)})
    entry = json.loads(JsonFormatter("worker", config).format(record))
    assert entry["message"].endswith("reader *** *** *** *** ***")


@pytest.mark.parametrize(
    "create", [new_admin, lambda c: new_producer(c, {}), lambda c: new_consumer(c, "group")]
)
def test_security_settings_reach_every_client(create, mock_kafka, tmp_path):
    secured = {
        "bootstrap.servers": mock_kafka.servers,
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "reader",
        "sasl.password": "hunter2",
        "ssl.ca.location": str(tmp_path / "absent.pem"),
    }
    with pytest.raises(TensortideError, match=r"ssl\.ca\.location") as failure:
        create(config_with(kafka=secured))
    assert "hunter2" not in str(failure.value)


class Admin:
    """The test cluster does not answer CreateTopics, so this stands in for one that does."""

    def __init__(self, refusal=None):
        self.refusal, self.created = refusal, {}
        self.topics = {"shop.events": SimpleNamespace(error=None, partitions=range(24))}

    def list_topics(self, topic=None, timeout=None):
        return SimpleNamespace(cluster_id="real", topics=self.topics)

    def create_topics(self, requests, **options):
        results = {request.topic: Future() for request in requests}
        for request in requests:
            if self.refusal:
                results[request.topic].set_exception(KafkaException(KafkaError(self.refusal)))
                continue
            self.created[request.topic] = request.config["retention.ms"]
            partitions = range(request.num_partitions)
            self.topics[request.topic] = SimpleNamespace(error=None, partitions=partitions)
            results[request.topic].set_result(None)
        return results


def test_missing_topics_are_created_and_existing_ones_taken_as_they_are():
    admin = Admin()
    topics = ensure_topics(admin, config_with(pipeline={"max_workers": 6})).topics
    assert [topic.partitions for topic in topics] == [24, 1, 1, 1, 6, 6]
    assert "shop.events" not in admin.created
    assert admin.created["shop.work"] == "600000"


def test_events_are_kept_for_several_windows():
    config = parse_config({"name": "other", "events": DEFAULTS["events"] | {"window": "1mo"}})
    admin = Admin()
    ensure_topics(admin, config)
    assert int(admin.created["other.events"]) > 120 * 86_400_000


def test_a_refusal_lists_what_to_create():
    with pytest.raises(TensortideError) as failure:
        ensure_topics(Admin(KafkaError.TOPIC_AUTHORIZATION_FAILED), config_with())
    assert str(failure.value).count("--topic") == 5
    assert "--topic shop.work --partitions 16 --config cleanup.policy=delete" in str(failure.value)
