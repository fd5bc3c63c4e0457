"""Strays, backfills and transactions, through the real services with their default time rules."""

import json
import time

import pytest
from confluent_kafka import Producer, TopicPartition

from tensortide.client import Client
from tensortide.state.schema.events import WINDOWS
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.kafka.clients import new_admin

DAY, YEAR_2013, YEAR_2019 = 86_400, 1_356_998_400, 1_546_300_800


def events(times):
    return [{"user": n % 7, "item": n % 3, "t": t} for n, t in enumerate(times)]


def deal(deployment, times, partitions=2):
    for partition in range(partitions):
        deployment.send(events(times)[partition::partitions], partition)


def test_a_stray_waits_by_itself_and_is_shown(deploy, cli):
    deployment = deploy(partitions=2, events={"window": "1m", "retention": 5})
    times = [YEAR_2013 + 3 * n for n in range(640)]
    deal(deployment, [*times[:100], YEAR_2019, *times[100:320]])
    deployment.start_all()
    deployment.wait_for_events(320)
    deployment.forget(deployment.running["aggregator"][0]).kill()
    deployment.start("aggregator")
    deal(deployment, times[320:])
    assert deployment.wait_for_events(640).late == 0

    waiting = Client(deployment.config.redis, deployment.name).status().waiting
    assert (waiting.events, waiting.oldest_window) == (1, "2019-01-01T00:00:00+00:00")
    report = json.loads(cli("check", "--config", deployment.path, "--json", check=False).stdout)
    assert any("far ahead" in finding["text"] for finding in report["findings"])
    assert "far ahead" in cli("query", "status", "--config", deployment.path).stdout


def test_a_waiting_stray_that_kafka_has_removed_is_no_gap(deploy, kafka):
    deployment = deploy(partitions=1, events={"window": "1m"}, pipeline={"idle_timeout": 600})
    times = [YEAR_2013 + 3 * n for n in range(140)]
    deployment.send(events([*times[:20], YEAR_2019, YEAR_2019, *times[20:30]]))
    deployment.start_all()
    # The test cluster keeps 5 MiB of a partition.
    for window in range(1, 6):
        later = events(times[20 * window + 10 : 20 * window + 30])
        deployment.send(event | {"padding": "x" * 75_000} for event in later)
        deployment.wait_for_events(20 * window + 20)
    if not isinstance(kafka, MockCluster):
        admin = new_admin(deployment.config)
        [deleted] = admin.delete_records(
            [TopicPartition(f"{deployment.name}.events", 0, 60)]
        ).values()
        deleted.result()
    deployment.forget(deployment.running["aggregator"][0]).kill()
    deployment.start("aggregator")
    deployment.send(events([*times[130:], *[times[-1] + 60] * 5]))

    deployment.wait_for_events(140, rejected=2)
    [letter] = deployment.dead_letters()
    assert (letter["key"], letter["events"], letter["value"]) == ("0:20", "2", None)
    assert "far ahead" in letter["reason"]


def test_a_backfill_is_learnt_while_todays_window_is_open(deploy):
    deployment = deploy(partitions=2, events={"window": "1d"})
    tomorrow = (int(time.time()) // DAY + 1) * DAY
    deal(deployment, [tomorrow - 1] * 200 if tomorrow - time.time() > 600 else [tomorrow] * 200)
    deal(deployment, [tomorrow - 62 * DAY + n * DAY // 20 for n in range(1200)])
    deployment.start_all()

    assert deployment.wait_for_events(1200).late == 0
    starts = WINDOWS.get(deployment.store.load()).data[:, 0] // 10**6
    assert starts.tolist() == [tomorrow - days * DAY for days in range(62, 2, -1)]


def test_an_open_transaction_is_not_silence(deploy, kafka):
    if isinstance(kafka, MockCluster):
        pytest.skip("the test cluster shows a transaction's messages at once")
    deployment = deploy(partitions=1)
    deployment.send(events([1] * 5))
    deployment.flush()
    producer = Producer({"bootstrap.servers": kafka.servers, "transactional.id": deployment.name})
    producer.init_transactions()
    producer.begin_transaction()
    for event in events([2] * 100):
        producer.produce(f"{deployment.name}.events", json.dumps(event).encode())
    producer.flush()
    deployment.start_all()
    deployment.wait(deployment.store.head)
    time.sleep(3)
    assert deployment.counts().events == 0
    producer.commit_transaction()
    assert deployment.wait_for_events(105).late == 0
