"""What the test cluster hides.

TENSORTIDE_TEST_KAFKA names a real cluster. TENSORTIDE_TEST_KAFKA_ACLS names one with an authorizer
and SASL/PLAIN, whose users are the superuser admin and alice, with the passwords NAME-secret.
"""

import json
import os
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from tensortide_services.check.kafka import check_topics, read_metadata
from tensortide_services.dev.process import wait_until
from tensortide_services.kafka.clients import new_admin
from tensortide_services.kafka.cluster import changed_topic, ensure_topics


def needs(variable):
    return pytest.mark.skipif(variable not in os.environ, reason=f"needs {variable}")


def complaints(config):
    findings = check_topics(new_admin(config), config, read_metadata(config))
    return [f"{f.level} {f.subject}: {f.text}" for f in findings if f.level != "ok"]


@needs("TENSORTIDE_TEST_KAFKA")
def test_created_topics_are_replicated_and_pass_the_check(deploy):
    config = deploy().config
    admin = new_admin(config)
    cluster, metadata = ensure_topics(admin, config), admin.list_topics(timeout=30)
    replicas = min(3, len(metadata.brokers))
    for topic in cluster.topics:
        assert len(metadata.topics[topic.name].partitions[0].replicas) == replicas
        settings = cluster.brokers.topic_settings(admin, topic)
        assert int(settings["min.insync.replicas"]) == max(1, replicas - 1)
    assert complaints(config) == []


@needs("TENSORTIDE_TEST_KAFKA")
def test_a_backfill_stamped_with_event_time_ages_from_its_arrival(deploy, name):
    deployment = deploy(pipeline={"local_below": None})
    ensure_topics(new_admin(deployment.config), deployment.config)
    producer, began = Producer({"bootstrap.servers": deployment.servers}), time.time()
    for n in range(320):
        event = {"user": n % 9, "item": n % 4, "t": 1_400_000_000 + n}
        producer.produce(f"{name}.events", json.dumps(event), timestamp=1000 * event["t"])
    producer.flush()
    assert min(m.timestamp()[1] for m in deployment.read_topic("events")) > 1000 * (began - 60)
    deployment.start_all()
    deployment.wait_for_events(320)


@needs("TENSORTIDE_TEST_KAFKA")
def test_a_deleted_source_topic_stays_deleted_and_is_never_altered(deploy, kafka, name):
    source = f"{name}-orders"
    kafka.create_topic(source, 2)
    deployment = deploy(events={"topics": [source]})
    config, admin = deployment.config, new_admin(deployment.config)
    deployment.start_all()
    cluster = ensure_topics(admin, config)
    settings = cluster.brokers.topic_settings(admin, cluster.sources[0])
    assert settings["message.timestamp.type"] == "CreateTime"

    admin.delete_topics([source])[source].result()
    for process in deployment.processes:
        process.wait_for_log("which does not exist")
    assert changed_topic(admin, cluster) == f"{source} has been deleted"
    assert any("does not exist" in text for text in complaints(config))
    assert source not in admin.list_topics(timeout=30).topics


@needs("TENSORTIDE_TEST_KAFKA")
def test_check_reports_a_topic_with_the_brokers_defaults(deploy, name):
    config = deploy().config
    admin = new_admin(config)
    admin.create_topics([NewTopic(f"{name}.events", 1, 1)])[f"{name}.events"].result()
    found = "\n".join(wait_until(lambda: complaints(config)))
    assert "LogAppendTime" in found
    assert "one partition" in found
    assert ("one replica" in found) == (len(admin.list_topics(timeout=30).brokers) > 1)


@needs("TENSORTIDE_TEST_KAFKA_ACLS")
def test_check_names_each_right_that_a_user_lacks(deploy, cli, name, tmp_path):
    def log_in(user):
        login = {"sasl.username": user, "sasl.password": f"{user}-secret"}
        servers = {"bootstrap.servers": os.environ["TENSORTIDE_TEST_KAFKA_ACLS"]}
        protocol = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        return deploy(kafka=servers | protocol | login, pipeline={"local_below": None})

    def allow(kind, operation, until_gone):
        prefixed, allowed = ResourcePatternType.PREFIXED, AclPermissionType.ALLOW
        rule = AclBinding(kind, f"{name}.", prefixed, "User:alice", "*", operation, allowed)
        assert any(until_gone in text for text in complaints(alice.config))
        admin.create_acls([rule])[rule].result()
        wait_until(lambda: not any(until_gone in text for text in complaints(alice.config)), 30)

    config = log_in("admin").config
    admin, alice = new_admin(config), log_in("alice")
    ensure_topics(admin, config)
    allow(ResourceType.TOPIC, AclOperation.DESCRIBE, "refused to create")
    result = cli("check", "--config", alice.path, check=False)
    assert result.returncode == 1
    assert "lacks Read and Write" in result.stdout
    allow(ResourceType.TOPIC, AclOperation.READ, "events: this user lacks Read")
    allow(ResourceType.TOPIC, AclOperation.WRITE, "lacks Write")
    allow(ResourceType.GROUP, AclOperation.READ, "error Groups")
    allow(ResourceType.TOPIC, AclOperation.DESCRIBE_CONFIGS, "settings not checked")
    assert complaints(alice.config) == []

    (tmp_path / "events.csv").write_text("user,item,t\nann,tea,1\nbo,jam,2\n")
    cli("produce", tmp_path / "events.csv", "--config", alice.path)
    alice.start_all()
    alice.wait_for_events(2)
