"""Awkward input and lost data, through the real services."""

import json
import time

import numpy as np
import pytest
from redis import Redis

from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import WINDOWS

LOCAL = {"local_below": 10**6}
VALUED = {"value": "v", "missing": "zero"}


def event(t, user="a", item="x", **more):
    return {"user": user, "item": item, "t": t, **more}


def window_starts(deployment):
    return (WINDOWS.get(deployment.store.load()).data[:, 0] // 10**6).tolist()


def test_bad_events_become_dead_letters_and_the_stream_goes_on(deploy):
    deployment = deploy(events=VALUED, pipeline=LOCAL)
    bad = {
        1: (b'{"user": "a", "item"', "not JSON"),
        2: (None, "tombstone"),
        3: (b'{"user": "a", "t": 100, "v": 1}', "'item' is missing"),
        4: (b'{"user": "a", "item": "x", "t": 100, "v": NaN}', "'v'"),
        5: (b'{"user": "a", "item": "x", "t": 100, "v": 1e300}', "'v'"),
        6: (b'{"user": "a", "item": "x", "t": "2400-01-01T00:00:00Z", "v": 1}', "more than a day"),
        7: (json.dumps(event(100, "a" * 2000, v=1)).encode(), "'user'"),
        8: (b'{"other": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    }
    deployment.send([event(100, v=1), *(payload for payload, _ in bad.values()), event(101, v=2)])
    deployment.start_all()

    counts = deployment.wait_for_events(2, rejected=len(bad))
    assert (counts.late, counts.windows) == (0, 1)
    assert Decomposition(deployment.store.load()).predict([[0, 0, 0]]) == pytest.approx(3, 1e-3)
    letters = deployment.dead_letters()
    assert sorted(int(letter["offset"]) for letter in letters) == list(bad)
    for letter in letters:
        payload, reason = bad[int(letter["offset"])]
        assert (letter["partition"], letter["value"]) == ("0", payload)
        assert reason in letter["reason"]


def test_idleness_closes_windows_and_a_late_event_corrects_its_own(deploy):
    deployment = deploy(partitions=2, events={"retention": 2}, pipeline=LOCAL)
    deployment.start_all()
    deployment.send([event(1), event(12)])
    assert deployment.wait_for_events(2).late == 0
    assert window_starts(deployment) == [0, 10]

    before = Decomposition(deployment.store.load()).predict([[0, 0, 0], [0, 0, 1]])
    deployment.send([event(2)], partition=1)
    assert deployment.wait_for_events(3).late == 1
    after = Decomposition(deployment.store.load()).predict([[0, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(after - before, [1, 0], atol=0.01)

    deployment.send([event(25)])
    deployment.wait_for_events(4)
    deployment.send([event(3, "too late")], partition=1)
    deployment.wait_for_events(4, rejected=1)
    [letter] = deployment.dead_letters()
    assert (letter["key"], json.loads(letter["value"])) == ("1:1", event(3, "too late"))


def test_a_backlog_read_unevenly_makes_no_event_late(deploy, mock_kafka):
    # Few enough open events that the partition in front has to be paused. The third stays empty.
    deployment = deploy(mock_kafka, partitions=3, pipeline=LOCAL | {"max_open_events": 50_000})
    for partition in (0, 1):
        mock_kafka.set_leader(f"{deployment.name}.events", partition, broker=partition + 1)
        deployment.send([event(n / 500, n % 7) for n in range(60_000)], partition)
    deployment.flush()
    mock_kafka.set_round_trip(300, broker=2)
    deployment.start_all()

    counts = deployment.wait_for_events(120_000)
    assert (counts.late, counts.windows) == (0, 12)


def test_years_of_empty_windows_cost_nothing(deploy):
    deployment = deploy(events={"window": "1h"}, pipeline=LOCAL)
    times = ["1979-12-31T16:00:00Z", *(f"1998-11-13T{hour:02}:00:00Z" for hour in range(5))]
    deployment.send(map(event, times))
    deployment.start_all()

    deployment.wait_for_events(6)
    assert Decomposition(deployment.store.load()).shape == (1, 1, 6)


def test_a_stream_that_falls_silent_raises_the_anomaly_score(deploy):
    deployment = deploy(events={"window": "100ms"}, pipeline=LOCAL)
    deployment.send([event(n / 500, n % 5, n % 3) for n in range(5000)])
    deployment.start_all()
    deployment.wait_for_events(5000)
    [aggregator] = deployment.running["aggregator"]
    deployment.wait(lambda: aggregator.metric("anomaly_score") > 4, timeout=60)


@pytest.mark.parametrize(
    ("window", "idle_timeout", "ahead"),
    [
        pytest.param("100y", None, 0, id="one that is still running"),
        pytest.param("10s", 1, 36_000, id="one that has not begun"),
    ],
)
def test_idleness_does_not_close_every_window(deploy, window, idle_timeout, ahead):
    deployment = deploy(events={"window": window}, pipeline=LOCAL | {"idle_timeout": idle_timeout})
    deployment.send([event("1960-01-01T00:00:00Z"), event(time.time() + ahead)])
    deployment.start_all()
    deployment.wait_for_events(1)
    # The dead letter is counted by a later commit than any that idleness brought about.
    deployment.send([None])
    deployment.wait_for_events(1, rejected=1)


def test_a_wrong_field_name_is_named_and_can_be_mended(deploy):
    deployment = deploy(events={"modes": ["usr", "item"]}, pipeline=LOCAL)
    deployment.send([event(t) for t in range(50)])
    deployment.start_all()
    deployment.wait_for_events(0, rejected=50)
    [partitioner] = deployment.running["partitioner"]
    assert partitioner.metric("dead_letters_total", field="usr", reason="missing") == 50
    assert partitioner.output.count("'usr' is missing") == 1

    deployment.stop_all()
    deployment.configure(events={"modes": ["user", "item"]})
    deployment.start_all()
    deployment.wait_for_events(50)


def test_a_time_format_that_cannot_be_used_stops_the_partitioner(deploy):
    deployment = deploy(events={"time_format": "%Y-%m-%d %Z"})
    deployment.send([event("2020-01-01 10")])
    partitioner = deployment.forget(deployment.start("partitioner"))
    assert partitioner.wait() == 1
    assert "time_format '%Y-%m-%d %Z'" in partitioner.output


def test_waiting_events_that_a_restart_cannot_read_do_not_vanish(deploy):
    deployment = deploy(events={"window": "100y"}, pipeline=LOCAL | {"idle_timeout": None})
    deployment.send([event("1960-01-01T00:00:00Z"), event("2020-01-01T00:00:00Z")])
    deployment.start_all()
    deployment.wait_for_events(1)
    deployment.stop_all()

    deployment.configure(events={"time_format": "%d/%m/%Y"})
    deployment.start("aggregator")
    deployment.send([None])
    stopped = deployment.forget(deployment.start("partitioner"))
    assert stopped.wait() == 1
    assert "1 were waiting in open windows, and 0 can be read now" in stopped.output


def test_a_window_that_overflows_is_dead_lettered_and_never_committed(deploy):
    deployment = deploy(events=VALUED, pipeline=LOCAL)
    deployment.module = "tests.services.overflowing_services"
    deployment.send([event(1, v=1), event(11, "b", v=13), event(12, "c", v=1), event(21, "d", v=1)])
    deployment.start_all()

    deployment.wait_for_events(2, rejected=2)
    state = deployment.store.load()
    assert state.ids[0] == ["a", "d"]
    assert all(np.isfinite(factor).all() for factor in Decomposition(state).factors)
    assert [(letter["key"], letter["reason"]) for letter in deployment.dead_letters()] == [
        ("0:1", "the values overflow"),
        ("0:2", "the values overflow"),
    ]


def test_other_settings_are_refused_and_disturb_nothing(deploy):
    deployment = deploy(pipeline=LOCAL)
    deployment.send([event(1)])
    deployment.start_all()
    deployment.wait_for_events(1)
    working, stamp = deployment.processes, deployment.store.head().stamp

    deployment.configure(
        events={"modes": ["item", "user"], "window": "1m"},
        model={"rank": 5, "loss": "poisson", "solver": "auto"},
    )
    for process in [deployment.forget(deployment.start(r)) for r in ("partitioner", "aggregator")]:
        assert process.wait() == 1
        assert "rank is 3 there and 5 here" in process.output
        assert all(f"{key} is " in process.output for key in ("loss", "modes", "window"))
    assert deployment.store.head().stamp == stamp
    assert [process.metric("restarts_total") for process in working] == [0, 0]


def test_lost_events_or_a_damaged_model_stop_the_service(deploy, mock_kafka, redis_url):
    deployment = deploy(mock_kafka, pipeline=LOCAL)
    deployment.send([event(1)])
    deployment.start_all()
    deployment.wait_for_events(1)
    deployment.forget(deployment.running["partitioner"][0]).stop()
    deployment.send([event(15, padding="x" * 500_000)] * 14)
    deployment.flush()

    stopped = deployment.forget(deployment.start("partitioner"))
    assert stopped.wait() == 1
    assert "retention has removed offsets 1 to 4 of partition 0" in stopped.output
    assert "--skip-gap" in stopped.output
    deployment.start("partitioner", "--skip-gap")
    deployment.wait_for_events(11)

    with Redis.from_url(redis_url) as client:
        assert client.delete(f"{{{deployment.name}}}:table:factor/0:0")
    stopped = deployment.start("aggregator")
    assert stopped.wait() == 1
    assert "table:factor/0:0 is missing" in stopped.output
    assert "tensortide restore" in stopped.output
