from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException

from support.deployment import DEFAULTS, config_with
from tensortide.config.root import parse_config
from tensortide.errors import TensortideError
from tensortide_services.kafka.clients import new_admin
from tensortide_services.kafka.cluster import changed_topic, ensure_topics


class Admin:
    """The test cluster does not answer CreateTopics, so this stands in for one that does."""

    def __init__(self, refusal=lambda request: None):
        self.refusal, self.created = refusal, {}
        self.topics = {"shop.events": SimpleNamespace(error=None, partitions=range(24))}

    def list_topics(self, topic=None, timeout=None):
        return SimpleNamespace(cluster_id="real", topics=self.topics)

    def create_topics(self, requests, **options):
        results = {request.topic: Future() for request in requests}
        for request in requests:
            if code := self.refusal(request):
                results[request.topic].set_exception(KafkaException(KafkaError(code)))
                continue
            self.created[request.topic] = request.config | {"replicas": request.replication_factor}
            partitions = range(request.num_partitions)
            self.topics[request.topic] = SimpleNamespace(error=None, partitions=partitions)
            results[request.topic].set_result(None)
        return results


def created_events_topic(admin, **events):
    ensure_topics(admin, parse_config({"name": "other", "events": DEFAULTS["events"] | events}))
    return admin.created["other.events"]


def test_missing_topics_are_created_and_existing_ones_taken_as_they_are():
    admin = Admin()
    topics = ensure_topics(admin, config_with(pipeline={"max_workers": 6})).topics
    assert [topic.partitions for topic in topics] == [24, 1, 1, 1, 1, 6, 6]
    assert "shop.events" not in admin.created
    assert admin.created["shop.work"]["retention.ms"] == "600000"


def test_events_are_kept_for_several_windows():
    assert int(created_events_topic(Admin(), window="1mo")["retention.ms"]) > 120 * 86_400_000


@pytest.mark.parametrize(("brokers", "replicas", "in_sync"), [(1, 1, 1), (2, 2, 1), (5, 3, 2)])
def test_a_topic_survives_the_loss_of_one_of_several_brokers(brokers, replicas, in_sync):
    admin = Admin(
        lambda asked: asked.replication_factor > brokers and KafkaError.INVALID_REPLICATION_FACTOR
    )
    topic = created_events_topic(admin)
    assert (topic["replicas"], topic["min.insync.replicas"]) == (replicas, str(in_sync))


def test_a_hosted_cluster_gets_only_the_settings_that_it_allows():
    allowed = {"cleanup.policy", "retention.ms", "retention.bytes", "message.timestamp.type"}
    admin = Admin(lambda asked: asked.config.keys() - allowed and KafkaError.POLICY_VIOLATION)
    assert created_events_topic(admin)["message.timestamp.type"] == "LogAppendTime"
    assert admin.created["other.work"]["retention.ms"] == "600000"


def test_timestamps_that_are_the_events_time_are_kept_and_age_nothing():
    topic = created_events_topic(Admin(), time="$timestamp")
    assert (topic["message.timestamp.type"], topic["retention.ms"]) == ("CreateTime", "-1")


def test_a_named_source_topic_is_waited_for_and_never_created(mock_kafka):
    events = DEFAULTS["events"] | {"topics": ["orders", "returns"]}
    config = config_with(events=events, kafka={"bootstrap.servers": mock_kafka.servers})
    admin = new_admin(config)
    mock_kafka.create_topic("orders", 2)
    with pytest.raises(KafkaException, match="names returns, which does not exist"):
        ensure_topics(admin, config)
    assert set(admin.list_topics(timeout=30).topics) == {"orders"}

    mock_kafka.create_topic("returns", 3)
    cluster = ensure_topics(admin, config)
    assert [topic[:2] for topic in cluster.sources] == [("orders", 2), ("returns", 3)]
    assert "shop.events" not in admin.list_topics(timeout=30).topics


def test_the_probe_reports_a_missing_topic_and_does_not_bring_it_back(mock_kafka):
    config = config_with(kafka={"bootstrap.servers": mock_kafka.servers})
    admin = new_admin(config)
    cluster = ensure_topics(admin, config)
    assert changed_topic(admin, cluster) is None
    without = cluster._replace(sources=[cluster.sources[0]._replace(name="gone")])
    assert changed_topic(admin, without) == "gone has been deleted"
    assert "gone" not in admin.list_topics(timeout=30).topics


def test_a_refusal_lists_what_to_create():
    with pytest.raises(TensortideError) as failure:
        ensure_topics(Admin(lambda _: KafkaError.TOPIC_AUTHORIZATION_FAILED), config_with())
    assert str(failure.value).count("--topic") == 6
    assert "--topic shop.work --partitions 16 --config cleanup.policy=delete" in str(failure.value)
