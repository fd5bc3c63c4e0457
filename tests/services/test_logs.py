"""Which log a model's offsets belong to, and which history it has."""

import signal
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from msgspec.structs import replace
from redis import Redis

from support.deployment import Deployment
from support.events import decode, message
from tensortide.state.migrations.pipeline import list_waiting_events
from tensortide.state.schema.pipeline import CHECKPOINT, NEVER
from tensortide.stream import fit_events
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.kafka.clients import new_admin, new_consumer

EVENTS = {"modes": ["u", "i"]}


def rows(times):
    return [(f"u{t}", "x", t) for t in times]


def messages(times):
    return [message(u=u, i=i, t=t) for u, i, t in rows(times)]


def assert_stops(deployment, text):
    stopped = deployment.forget(deployment.start("partitioner"))
    assert stopped.wait(240) == 1
    assert text in stopped.output


def restore(deployment, state):
    deployment.store.claim()
    deployment.store.commit(state)


def test_several_topics_are_read_as_one_stream(deploy, kafka, name):
    topics = [f"{name}-a", f"{name}-b"]
    for topic, partitions in zip(topics, (1, 2), strict=True):
        kafka.create_topic(topic, partitions)
    deployment = deploy(events=EVENTS | {"topics": topics})
    deployment.send(messages(range(0, 100, 2)), topic=topics[0])
    deployment.send([*messages(range(1, 100, 2)), None], 1, topic=topics[1])
    deployment.start_all(partitioners=2)

    counts = deployment.wait_for_events(100, rejected=1)
    assert (counts.late, counts.windows) == (0, 10)
    assert {letter["key"] for letter in deployment.dead_letters()} == {f"{topics[1]}:1:50"}


def test_a_topic_made_anew_is_not_read_at_the_old_offsets(deploy, kafka, cleanup, cli):
    deployment = deploy(events=EVENTS)
    deployment.send(messages(range(100)))
    deployment.start_all()
    deployment.wait_for_events(100)
    deployment.stop_all()
    # The tombstone's offsets must not cover that id's events in the new topic either.
    cli("erase", "u", "u100", "u99", "--config", deployment.path)
    if isinstance(kafka, MockCluster):
        deployment.move_to(cleanup.enter_context(MockCluster()).servers)
    else:
        deployment.delete_topic("events")
    deployment.send(messages(range(100, 350)))
    deployment.start("aggregator")
    for _ in range(2):
        assert_stops(deployment, "is not the topic that the model has read")
    deployment.start("partitioner", "--skip-gap")
    deployment.wait_for_events(350)
    deployment.stop_all()


def test_a_log_that_was_written_over_stays_a_gap_until_it_is_skipped(deploy, cli):
    deployment = deploy(partitions=1, events=EVENTS)
    deployment.send(messages(range(10)))
    deployment.start_all()
    deployment.wait_for_events(10)
    deployment.stop_all()
    # What an unclean election leaves: the message before the stored offset has another epoch.
    state = deployment.store.claim()
    checkpoint = CHECKPOINT.get(state)
    [cursor] = checkpoint.cursors
    offset, epoch, timestamp = cursor.position.last_message
    position = replace(cursor.position, last_message=(offset, epoch + 1, timestamp))
    CHECKPOINT.set(state, replace(checkpoint, cursors=[replace(cursor, position=position)]))
    deployment.store.commit(state)

    deployment.send(messages(range(10, 20)))
    aggregator = deployment.start("aggregator")
    assert_stops(deployment, "has another message at offset 9")
    deployment.forget(aggregator).kill()
    assert "another message" in cli("check", "--config", deployment.path, check=False).stdout
    deployment.start("aggregator")
    deployment.start("partitioner", "--skip-gap")
    deployment.wait_for_events(20)
    assert CHECKPOINT.get(deployment.store.head()).loss is None


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_flushed_redis_is_rebuilt_unless_that_drops_history(deploy, start_redis, is_restored):
    redis = start_redis()
    deployment = deploy(redis=redis.url, events=EVENTS)
    state = fit_events(deployment.config, decode(deployment.config, rows(range(30)))).state
    if is_restored:
        restore(deployment, state)
    deployment.send(messages(range(30, 50)))
    deployment.start_all()
    deployment.wait_for_events(50 if is_restored else 20)
    partitioner = deployment.forget(deployment.running["partitioner"][0])
    with Redis.from_url(redis.url) as client:
        client.flushall()
    if is_restored:
        assert partitioner.wait(240) == 1
        assert "history from `restore`" in partitioner.output
        assert deployment.store.head() is None
        restore(deployment, state)
        deployment.running["aggregator"][0].wait_for_log("no longer waiting for a partitioner")
        deployment.start("partitioner")
    deployment.wait_for_events(50 if is_restored else 20)


def test_an_aggregator_on_another_kafka_stalls_nothing(deploy, mock_kafka, redis_url, tmp_path):
    with MockCluster() as elsewhere:
        real = deploy(mock_kafka, events=EVENTS)
        real.send(messages(range(10)))
        real.start_all()
        real.wait_for_events(10)
        (tmp_path / "other").mkdir()
        with Deployment(
            tmp_path / "other", real.name, elsewhere.servers, redis_url, events=EVENTS
        ) as other:
            stranger = other.start("aggregator")
            other.wait(lambda: "another Kafka" in stranger.get("/readyz")[1])
            real.send(messages(range(10, 20)))
            real.wait_for_events(20)

            real.forget(real.running["aggregator"][0]).stop()
            stranger.wait_for_log("there is a gap")
            real.start("aggregator")
            real.send(messages(range(20, 30)))
            real.wait_for_events(30)


def test_a_checkpoint_of_format_1_goes_on_with_each_event_once(deploy):
    deployment = deploy(partitions=2, events=EVENTS)
    config = deployment.config
    # The window of 10 s has closed. An early event waits before the cut, and a late one after it.
    logs = [[1, 11, 20, 12, 22, 3, 23, 31], [2, 13, 24, 32]]
    cursors = [
        {"replay": 2, "read": 8, "open": 10_000_000, "cut": 4},
        {"replay": 2, "read": 4, "open": NEVER, "cut": 2},
    ]
    deployment.send([*messages(logs[0][:7]), None, *messages(logs[0][7:])], 0)
    deployment.send(messages(logs[1]), 1)
    deployment.flush()
    with closing(new_consumer(config, "partitioner")) as consumer:
        consumer.commit(offsets=[TopicPartition(config.source_topics[0], 0, 2)], asynchronous=False)
    stream = fit_events(config, decode(config, rows([1, 2, 11, 12, 13])))
    stream.count_rejected(1)
    stream.state.meta["pipeline"] = {
        "commit": "a",
        "cluster": new_admin(config).list_topics(timeout=60).cluster_id,
        "closed": 10_000_000,
        "cursors": cursors,
        "refusal": None,
        "waiting": 6,
    }
    list_waiting_events(stream.state)
    restore(deployment, stream.state)
    deployment.start_all()

    assert deployment.wait_for_events(12, rejected=1).late == 1
    assert sorted(deployment.store.load().ids[0]) == sorted(f"u{t}" for log in logs for t in log)
    assert deployment.dead_letters() == []


def test_a_dead_letter_is_not_applied_after_redis_has_gone_back(deploy, start_redis):
    redis = start_redis()
    deployment = deploy(redis=redis.url, partitions=1, events=EVENTS | {"retention": 2})
    deployment.send(messages([1, 11, 21, 31]))
    deployment.start_all()
    deployment.wait_for_events(4)
    deployment.send(messages([2]))
    deployment.wait_for_events(4, rejected=1)
    # Read again in one go, the late event is in time for its window.
    with Redis.from_url(redis.url) as client:
        client.flushall()
    deployment.wait_for_events(4, rejected=1)
    assert "u2" not in deployment.store.load().ids[0]
    assert len(deployment.dead_letters()) == 1


def test_an_event_that_a_replaced_aggregator_is_about_to_dead_letter_is_not_applied(deploy):
    deployment = deploy(partitions=1, events=EVENTS | {"retention": 2})
    deployment.send(messages([1, 11, 21, 31]))
    deployment.start("partitioner")
    deployment.module = "tests.services.pausing_services"
    old = deployment.start("aggregator")
    deployment.wait_for_events(4)
    deployment.send(messages([2]))
    old.wait_for_log("pausing")

    # By itself, the successor would take the event.
    deployment.module = "tensortide_services"
    deployment.configure(events={"retention": 100})
    deployment.forget(deployment.running["partitioner"][0]).stop()
    deployment.start("aggregator"), deployment.start("partitioner")
    deployment.wait(lambda: deployment.counts().events + deployment.counts().rejected == 5)
    old.signal(signal.SIGCONT)
    old.wait_for_log("another aggregator")
    deployment.wait_for_events(4, rejected=1)
    assert {(each["key"], each["value"]) for each in deployment.dead_letters()} == {
        ("0:4", *messages([2]))
    }
