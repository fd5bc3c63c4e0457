"""The rules of time, from the logs' events to closed batches, without a broker."""

import numpy as np
import pytest

from support.simulated_services import NOW, Simulation
from tensortide_services.aggregator.trigger import STRAY_SECONDS

MINUTE, HOUR, DAY = 60, 3600, 86_400
YEAR_2013, YEAR_2019 = 1_356_998_400, 1_546_300_800
TODAY = NOW - 8 * HOUR


def steady(start, windows, per_window=40, window=MINUTE):
    return (start + np.arange(windows * per_window) * window / per_window).tolist()


def whole(start, windows, per_window=40, window=MINUTE):
    return [{start + n * window: per_window} for n in range(windows)]


def test_a_window_closes_when_the_bulk_of_every_partition_has_passed_it():
    run = Simulation()
    run.send(steady(0, 3), 0)
    run.send([*steady(0, 1), 70], 1)
    run.read_all()
    assert not run.batches
    assert "partitions t:1 have neither" in run.epoch.waiting().reason
    run.send([71, 72], 1)
    run.read_all()
    assert run.windows() == [{0: 80}]


def test_a_late_event_goes_with_the_next_window():
    run = Simulation(1)
    run.send([*steady(0, 2), 5, *steady(120, 1)])
    run.read_all()
    assert run.windows() == [{0: 40}, {0: 1, 60: 40}]


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("place", [0, 1, 100, 320])
@pytest.mark.parametrize(
    ("window", "length", "start", "stray"),
    [("1m", MINUTE, YEAR_2013, YEAR_2019), ("1m", MINUTE, YEAR_2013, NOW), ("1", 1, 0, 50_000_000)],
)
def test_a_stray_costs_only_itself(partitions, place, window, length, start, stray):
    run = Simulation(partitions, window)
    times = np.floor(steady(start, 16, window=length)).tolist()
    run.send([*times[:place], stray, *times[place:320]])
    run.read_all()
    assert run.applied >= 240
    run.wait(20)
    run.send(times[320:])
    run.wait(600)
    assert run.windows() == whole(start, 16, window=length)
    assert (run.epoch.waiting().events, run.strays) == (1, [])
    assert "far ahead" in run.epoch.waiting().reason

    run.restart()
    run.wait(STRAY_SECONDS + HOUR, step=HOUR)
    assert [len(events) for events in run.strays] == [1]
    assert run.epoch.waiting() is None


def test_a_stray_is_given_up_while_kafka_still_has_it():
    run = Simulation(retention=4 * HOUR)
    run.send([*steady(YEAR_2013, 2), YEAR_2019, *steady(YEAR_2013 + 120, 2)])
    run.wait(3 * HOUR, step=HOUR)
    assert [len(events) for events in run.strays] == [1]


def test_a_stray_that_came_first_makes_no_later_one_believable():
    run = Simulation(1)
    run.send([NOW - DAY])
    run.wait(10)
    run.send([*steady(YEAR_2013, 2), YEAR_2019, *steady(YEAR_2013 + 120, 2)])
    run.wait(10)
    assert run.windows() == [{NOW - DAY: 1}, *whole(YEAR_2013, 4)]


def test_a_stray_alone_in_its_partition_or_long_ago_harms_nothing():
    run = Simulation(3)
    run.send([YEAR_2019], 2)
    for partition in (0, 1):
        times = steady(YEAR_2013, 6, 20)
        run.send([*times[:-2], 5, *times[-2:]], partition)
    run.wait(20)
    assert [batch for batch in run.windows() if 0 not in batch] == whole(YEAR_2013, 6)


def test_a_waiting_stray_does_not_make_a_replay_long():
    run = Simulation(1)
    run.send([*steady(0, 1), YEAR_2019, *steady(60, 30, 1000)])
    run.read_all()
    run.restart()
    run.read_all()
    assert run.messages_read < 2000
    assert run.epoch.trigger.replayed == 1001


def test_a_burst_of_strays_does_not_hold_back_its_partition():
    run = Simulation()
    run.send([*steady(YEAR_2013, 2), *[YEAR_2019] * 100, *steady(YEAR_2013 + 120, 8)], 0)
    for second in steady(YEAR_2013, 10):
        run.send([second], 1)
        run.wait(0.5)
    assert run.applied == 2 * 9 * 40


def test_a_sender_whose_clock_is_years_ahead_closes_no_window_of_the_future():
    run = Simulation(4)
    run.send([*steady(NOW - HOUR, 2), *steady(NOW + 1000 * DAY, 3)], 0)
    run.wait(400)
    run.send(steady(NOW - HOUR + 2 * MINUTE, 3), 0)
    run.wait(20)
    assert run.windows() == whole(NOW - HOUR, 5)
    run.wait(STRAY_SECONDS + HOUR, step=HOUR)
    assert (sum(map(len, run.strays)), run.epoch.waiting()) == (120, None)


@pytest.mark.parametrize(("step", "panes"), [(0, 1), (DAY, 51)])
def test_a_trickle_is_replayed_to_join_its_panes_but_not_twice(monkeypatch, step, panes):
    monkeypatch.setattr("tensortide_services.aggregator.epoch._FEW_PANES", 50)
    run = Simulation(1, "1d", lateness=100 * DAY)
    while not run.epoch.is_fragmented:
        run.send([NOW - step * len(run.logs[0])], 0)
        run.read(0)
    run.restart()
    run.read_all()
    assert (run.epoch.trigger.open.events, run.epoch.trigger.open.panes) == (51, panes)
    assert not run.epoch.is_fragmented


@pytest.mark.parametrize("speed", [0, 1])
def test_a_partition_whose_clock_is_decades_behind_only_delays_the_others(speed):
    run = Simulation(3)
    for second in range(0, 10 * MINUTE + 30, 3):
        run.send([NOW + second], 0)
        run.send([speed * second], 1)
        run.wait(3, step=1)
    assert [batch for batch in run.windows() if min(batch) >= NOW] == whole(NOW, 6, 20)
    assert [batch for batch in run.windows() if min(batch) < NOW] == whole(0, 10 * speed, 20)


def test_a_partition_whose_clock_has_stopped_holds_no_window_for_ever():
    run = Simulation(2, "1h")
    for _ in range(2 * 4 * 24):
        run.send([run.clock] * 5, 0)
        run.send([NOW] * 5, 1)
        run.wait(HOUR / 2, step=HOUR / 2)
    assert {min(batch) for batch in run.windows()} >= {NOW + n * HOUR for n in range(90)}


def test_a_lone_jump_that_nothing_follows_is_believed_in_the_end():
    run = Simulation()
    run.send([*steady(YEAR_2013, 2), YEAR_2019])
    run.wait(60)
    assert run.applied == 80
    run.wait(300)
    assert run.applied == 81


def test_a_sparse_stream_closes_on_silence():
    run = Simulation(1)
    run.send(steady(YEAR_2013, 10, 1, DAY))
    run.wait(6)
    assert run.windows() == whole(YEAR_2013, 10, 1, DAY)


@pytest.mark.parametrize("live", [1, 10, 1000])
@pytest.mark.parametrize("per_day", [1, 40, 1000])
def test_a_backfill_behind_live_events_is_learnt_window_by_window(live, per_day):
    run = Simulation(4, "1d")
    run.send([NOW] * live)
    run.send(steady(TODAY - 60 * DAY, 60, per_day, DAY))
    run.wait(12)
    assert run.windows() == whole(TODAY - 60 * DAY, 60, per_day, DAY)
    waiting = run.epoch.waiting()
    assert (waiting.events, waiting.oldest_window) == (live, "2027-01-15")
    assert "until its end" in waiting.reason


@pytest.mark.parametrize("per_day", [2, 400])
@pytest.mark.parametrize("partitions", [[0, 1, 2], [1]])
def test_a_backfill_does_not_wait_for_live_events_to_pause(per_day, partitions):
    run = Simulation(3, "1d")
    run.send([NOW] * 100)
    run.wait(1)
    for number, time in enumerate(steady(TODAY - 20 * DAY, 20, per_day, DAY)):
        run.send([time], partitions[number % len(partitions)])
    for _ in range(40):
        run.send([run.clock] * 6)
        run.wait(0.5)
    assert run.windows() == whole(TODAY - 20 * DAY, 20, per_day, DAY)


@pytest.mark.parametrize("age", [5 * HOUR, 8 * DAY])
def test_a_backfill_is_whole_however_unevenly_it_is_read(age):
    run = Simulation(4)
    run.send(steady(NOW - 3 * HOUR, 180, 3))
    run.send(steady(NOW - age, 100))
    run.send(steady(NOW, 10))
    for partition in range(4):
        run.read(partition)
    run.wait(11 * MINUTE)
    by_start = sorted(run.windows(), key=min)
    assert by_start == whole(NOW - age, 100) + whole(NOW - 3 * HOUR, 180, 3) + whole(NOW, 10)
    backfill = [min(batch) for batch in run.windows() if min(batch) < NOW - 3 * HOUR]
    assert backfill == sorted(backfill)


def delivered_late(windows, per_window, longest, seed=0):
    times = np.array(steady(YEAR_2013, windows, per_window, 10 * MINUTE))
    return times[np.argsort(times + np.random.default_rng(seed).uniform(0, longest, len(times)))]


def test_lateness_is_measured_from_the_disorder():
    late = {}
    for lateness in (None, 1):
        run = Simulation(2, "10m", lateness=lateness)
        run.send(delivered_late(100, 300, HOUR))
        run.read_all()
        seen, late[lateness] = set(), 0
        for batch in run.windows():
            late[lateness] += sum(events for start, events in batch.items() if start in seen)
            seen |= batch.keys()
        assert len(seen) >= 90
    assert late[None] < 0.01 * 30_000 < 0.3 * 30_000 < late[1]


def test_measured_lateness_falls_again_and_ignores_a_backfill():
    run = Simulation(1, "10m")
    run.send(delivered_late(20, 300, HOUR))
    run.read_all()
    assert 0.8 * HOUR < run.epoch.trigger.lateness / 1e6 < 1.5 * HOUR
    run.send(steady(YEAR_2013 + 200 * MINUTE, 100, 300, 10 * MINUTE))
    run.send(steady(YEAR_2013 + 5 * HOUR, 1, 25))
    run.read_all()
    assert run.epoch.trigger.lateness == 10**6


def test_measured_lateness_falls_in_a_sparse_stream_too():
    run = Simulation(1)
    run.send(np.random.default_rng(0).permutation(steady(YEAR_2013, 1, 400, DAY)))
    run.read_all()
    assert run.epoch.trigger.lateness > HOUR * 10**6
    run.send(steady(YEAR_2013 + DAY, 5, 4, DAY))
    run.read_all()
    assert run.epoch.trigger.lateness == 10**6


def test_an_open_transaction_is_not_silence():
    run = Simulation()
    run.send(steady(0, 3), 0)
    run.send(steady(0, 1)[:5], 1)
    run.open_transactions.add(1)
    run.wait(60)
    assert not run.batches
    run.send([30] * 60, 1)
    run.open_transactions.clear()
    run.wait(6)
    assert run.windows()[0] == {0: 105}


def test_when_a_silent_stream_resumes_its_first_partition_closes_nothing():
    run = Simulation()
    run.wait(10)
    run.send(steady(0, 3), 0)
    run.wait(2)
    run.send(steady(0, 3), 1)
    run.wait(6)
    assert run.windows() == whole(0, 3, 80)


@pytest.mark.parametrize("settings", [{}, {"idle_timeout": 5}, {"idle_timeout": 1}])
def test_silence_closes_a_window_only_once_the_clock_has_passed_it(settings):
    run = Simulation(**settings)
    run.send([NOW, NOW + 1])
    run.wait(60)
    assert not run.batches
    run.wait(2)
    assert run.windows() == [{NOW: 2}]


def test_an_overfull_window_closes_early_and_says_so():
    run = Simulation(1, max_open_events=1000)
    run.send(steady(0, 1, 2200) + steady(60, 2))
    run.read_all()
    assert [batch.is_unfinished for batch in run.closed] == [True, True, False, False]
    assert run.applied == 2240


def test_events_of_the_future_make_room_before_any_window_closes_early():
    run = Simulation(1, max_open_events=1000)
    run.send(steady(NOW, 1) + steady(NOW + 1000 * DAY, 50))
    run.read_all()
    assert run.strays and all(max(batch) <= NOW for batch in run.windows())
    assert not any(batch.is_unfinished for batch in run.closed)


def test_events_with_a_letter_from_an_uncommitted_run_stay_dead():
    run = Simulation(1)
    run.send(steady(0, 2))
    run.read_all()
    run.dead[0][60 * 10**6] = [41, 42]
    run.restart()
    run.wait(6)
    assert (run.windows(), run.rejected) == ([{0: 40}, {60: 38}], 2)


def awkward_logs(rng, run):
    """Disorder, stragglers, strays, bad messages and backfills."""
    now = YEAR_2013
    for _ in range(12):
        times = np.array(steady(now, 3, 60)) - rng.exponential(rng.choice([0.1, 20]), 180)
        odd = [None, YEAR_2019, 5.0, now - 500.0]
        run.send([odd[rng.integers(4)] if rng.random() < 0.03 else time for time in times])
        now += 3 * MINUTE
        if rng.random() < 0.2:
            run.send(steady(now - rng.integers(1, 100) * HOUR, 5, 50))


def read_at_random(rng, run, restarts, silences=0):
    for _ in range(300):
        run.read(rng.integers(len(run.logs)), rng.integers(1, 60), most_batches=rng.integers(3))
        if rng.random() < restarts:
            run.restart()
        if rng.random() < silences:
            awkward_logs(rng, run)
            run.wait(rng.integers(12))
    run.read_all()
    run.read(0)


@pytest.mark.parametrize("seed", range(8))
def test_batches_depend_on_the_logs_and_not_on_reading_or_restarts(seed):
    plain, shaken = Simulation(3), Simulation(3)
    for run in plain, shaken:
        awkward_logs(np.random.default_rng(seed), run)
    plain.read_all()
    read_at_random(np.random.default_rng(seed), shaken, restarts=0.1)
    assert shaken.batches == plain.batches
    assert len(plain.batches) > 25


@pytest.mark.parametrize("seed", range(4))
def test_each_event_counts_once_whatever_closes_its_window(seed):
    rng, run = np.random.default_rng(seed), Simulation(3, max_open_events=400)
    awkward_logs(rng, run)
    read_at_random(rng, run, restarts=0.1, silences=0.01)
    run.wait(STRAY_SECONDS + DAY, step=HOUR)
    run.restart()
    counted = sorted(event for batch in run.batches + run.strays for event in batch)
    places = [
        (p, at) for p, log in enumerate(run.logs) for at, t in enumerate(log) if t is not None
    ]
    assert counted == places
    assert run.rejected == sum(map(len, run.logs)) - len(places)
