import json
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AclOperation

from tensortide.config.root import parse_config
from tensortide.state.schema.model import BATCHES
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream
from tensortide_services.check.kafka import check_topics
from tensortide_services.check.redis import check_redis, judge_server
from tensortide_services.check.topics import TopicShape, judge_shape, judge_topic
from tensortide_services.dev.process import free_port
from tensortide_services.kafka.brokers import Brokers
from tensortide_services.kafka.topics import all_topics, required_topics

EVENTS = {"modes": ["user", "hour(at)"], "time": "at", "window": "1d", "timezone": "Europe/Paris"}
DURABLE = {"appendonly": "yes"}


def config_for(**tables):
    return parse_config({"name": "shop", "events": EVENTS, **tables})


def levels(findings):
    return {finding.subject: finding.level for finding in findings}


@pytest.fixture
def check(cli, tmp_path, name):
    def run(servers, redis_url, *arguments, **env):
        path = tmp_path / "config.toml"
        events = "".join(f"{key} = {json.dumps(value)}\n" for key, value in EVENTS.items())
        path.write_text(
            f'name = "{name}"\n[events]\n{events}'
            f'[kafka]\n"bootstrap.servers" = "{servers}"\n[redis]\nurl = "{redis_url}"\n'
        )
        return cli("check", "--config", path, *arguments, check=False, env=env)

    return run


def send(kafka, name, *payloads):
    kafka.create_topic(f"{name}.events", 2)
    producer = Producer({"bootstrap.servers": kafka.servers})
    for payload in payloads:
        producer.produce(f"{name}.events", payload, partition=1)
    producer.flush()
    return producer


def test_shows_how_events_are_read_and_changes_nothing(check, kafka, start_redis, name):
    good = b'{"user": 7, "at": "2024-05-01T22:30:00Z"}'
    producer, redis = send(kafka, name, good, b'{"at": 1714600000}'), start_redis(DURABLE)
    result = check(kafka.servers, redis.url, "--json")
    report = json.loads(result.stdout)

    assert (result.returncode, report["ok"]) == (0, True)
    assert report["events"] == [
        {
            "ids": {"user": "7", "hour(at)": "0"},
            "time": "2024-05-02 00:30:00+02:00",
            "window": "2024-05-02",
            "value": 1.0,
            "message": good.decode(),
        }
    ]
    texts = [finding["text"] for finding in report["findings"]]
    assert "1 of the first 2 can be read" in texts
    assert any("partition 1, offset 1" in text and "user" in text for text in texts)
    assert [t for t in producer.list_topics().topics if t.startswith(name)] == [f"{name}.events"]
    assert not RedisStore(config_for(redis={"url": redis.url}).redis, name).connection.redis.keys()


def test_shows_messages_before_and_after_the_mapping(check, kafka, redis_url, name):
    send(kafka, name, b'{"op": "d"}', b'{"op": "c", "after": {"id": 7}}')
    mapping = {"WHERE": "op = 'c'", "FIELDS__USER": "'u' || after.id", "FIELDS__AT": "$timestamp"}
    env = {f"TENSORTIDE_EVENTS__{key}": value for key, value in mapping.items()}
    shown = " ".join(check(kafka.servers, redis_url, **env, COLUMNS="200").stdout.split())
    assert "1 of the first 2 can be read, and 1 are filtered out" in shown
    assert re.search(
        r'filtered out .*"d".* The first messages .*{"id": 7}.* Their events .* u7', shown
    )


def test_fails_if_no_event_fits_the_configuration(check, kafka, redis_url, name):
    send(kafka, name, b'{"customer": 7, "at": "2024-05-01"}')
    result = check(kafka.servers, redis_url)
    assert result.returncode == 1
    assert "0 of the first 1 can be read" in result.stdout


def test_says_why_both_servers_fail_without_showing_secrets(check, start_redis):
    url = start_redis({"requirepass": "right"}).url.replace("//", "//:redis-secret@")
    result = check(
        f"127.0.0.1:{free_port()}",
        url,
        TENSORTIDE_KAFKA__SECURITY_PROTOCOL="SASL_PLAINTEXT",
        TENSORTIDE_KAFKA__SASL_MECHANISM="PLAIN",
        TENSORTIDE_KAFKA__SASL_USERNAME="me",
        TENSORTIDE_KAFKA__SASL_PASSWORD="kafka-secret",
    )
    assert result.returncode == 1
    assert "refused the login" in result.stdout
    assert "Connection refused" in result.stdout
    assert "secret" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("settings", "eviction", "persistence"),
    [
        (DURABLE, "ok", "ok"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "error", "warning"),
        ({"maxmemory": "1gb", "maxmemory-policy": "volatile-lru", **DURABLE}, "warning", "ok"),
        ({"user": "default on nopass ~* +@all -info"}, None, None),
    ],
)
def test_judges_a_real_redis(start_redis, settings, eviction, persistence):
    found = levels(check_redis(config_for(redis={"url": start_redis(settings).url})))
    assert (found.get("Eviction"), found.get("Persistence")) == (eviction, persistence)
    assert found["Model"] == "ok"


@pytest.mark.parametrize(
    ("info", "subject", "level"),
    [
        ({"redis_version": "6.2.14"}, "Redis", "error"),
        ({"role": "slave"}, "Redis", "error"),
        ({"maxmemory": 100, "used_memory": 90}, "Memory", "warning"),
        ({"aof_enabled": 1, "aof_last_write_status": "err"}, "Persistence", "error"),
    ],
)
def test_judges_what_redis_reports(info, subject, level):
    assert levels(judge_server({"redis_version": "8.0.1", **info}, "here"))[subject] == level


def test_names_the_setting_in_which_a_stored_model_differs(start_redis):
    redis = {"url": start_redis().url}
    stored = config_for(redis=redis, model={"rank": 4})
    store, state = RedisStore(stored.redis, stored.name), Stream(stored).state
    BATCHES.set(state, 1)
    store.claim()
    store.commit(state)
    *_, finding = check_redis(config_for(redis=redis, model={"rank": 8}))
    assert finding.level == "error"
    assert "rank is 4 there and 8 here" in finding.text


@pytest.mark.parametrize(
    ("topic", "settings", "expected"),
    [
        ("events", {"retention.ms": "-1", "max.message.bytes": "1000"}, []),
        ("events", {"retention.ms": "3600000"}, ["warning"]),
        ("events", {"retention.bytes": "1000000"}, ["warning"]),
        (
            "events",
            {"message.timestamp.type": "CreateTime", "retention.ms": "999999999"},
            ["warning"],
        ),
        ("events", {"message.timestamp.type": "CreateTime", "retention.ms": "-1"}, []),
        ("events", {"cleanup.policy": "compact,delete"}, ["error"]),
        ("work", {"retention.ms": "600000", "max.message.bytes": "1048588"}, []),
        ("work", {"max.message.bytes": "100000"}, ["error"]),
    ],
)
def test_judges_a_topics_settings(topic, settings, expected):
    required = getattr(required_topics(config_for()), topic)
    assert [f.level for f in judge_topic(required, settings, topic == "events")] == expected


@pytest.mark.parametrize(
    ("shape", "in_sync", "expected"),
    [
        (TopicShape(4, 1, brokers=1), "1", []),
        (TopicShape(4, 1, brokers=3), "1", ["error"]),
        (TopicShape(4, 3, brokers=3), "1", ["warning"]),
        (TopicShape(4, 3, brokers=3), "2", []),
        (TopicShape(1, 3, brokers=3), "2", ["warning"]),
    ],
)
def test_judges_a_topics_replicas_and_partitions(shape, in_sync, expected):
    topic, settings = required_topics(config_for()).events, {"min.insync.replicas": in_sync}
    assert [finding.level for finding in judge_shape(topic, shape, settings, True)] == expected


def test_a_user_who_may_only_read_is_told_where_that_is_not_enough(monkeypatch):
    monkeypatch.setattr(Brokers, "topic_settings", lambda *_: {})
    config = config_for(events=EVENTS | {"topics": ["orders"]})
    partitions = dict.fromkeys(range(4), SimpleNamespace(error=None, replicas=[1]))
    topics = {
        t.name: SimpleNamespace(error=None, partitions=partitions) for t in all_topics(config)
    }

    def allowing(*operations):
        answer = SimpleNamespace(result=lambda: SimpleNamespace(authorized_operations=operations))
        return lambda *_, **__: defaultdict(lambda: answer)

    admin = SimpleNamespace(
        describe_topics=allowing(AclOperation.READ),
        describe_consumer_groups=allowing(AclOperation.DESCRIBE),
    )
    metadata = SimpleNamespace(cluster_id="real", brokers=[1], topics=topics)
    found = levels(check_topics(admin, config, metadata))
    assert (found["orders"], found["shop.work"], found["Groups"]) == ("ok", "error", "error")
