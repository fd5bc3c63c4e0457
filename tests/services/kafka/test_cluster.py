from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException

from support.deployment import DEFAULTS, config_with
from tensortide.config.root import parse_config
from tensortide.errors import TensortideError
from tensortide_services.kafka.cluster import ensure_topics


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
