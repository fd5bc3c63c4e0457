"""Windows that are unfinished, late, backfilled or stray, and values that overflowed."""

import numpy as np
import pytest

from support.flows import ATTACKER, MINUTE, VICTIM, Flows, joined
from support.traffic import MONDAY, Traffic, named
from tensortide.anomalies.reading import anomalies_since
from tensortide.core.calendar import DAY
from tensortide.ingest.events.batch import concatenate
from tensortide.state.schema.model import BATCHES
from tensortide.stream import fit_events


def test_the_unfinished_last_window_of_a_file_is_no_drop_but_may_be_a_surge():
    for rate, kinds in ((20, []), (1500, ["surge"])):
        traffic = Traffic()
        rates = enumerate([300] * 40 + [rate])
        days = [traffic.events(traffic.visits(rate), MONDAY + day * DAY) for day, rate in rates]
        traffic.state = fit_events(traffic.config, concatenate(days)).state
        assert [alert.kind for alert in traffic.alerts()] == kinds


@pytest.mark.parametrize(("rest", "kinds"), [(1900, []), (7900, ["surge"])])
def test_a_window_closed_early_is_no_drop_and_is_scored_again_with_its_rest(rest, kinds):
    flows = Flows()
    start, flows.start = flows.start, flows.start + MINUTE
    window = flows.indexer.index(flows.events(flows.flows(100), start))
    flows.stream.apply(window._replace(unfinished=True))
    assert flows.alerts() == []
    flows.late(flows.flows(rest), start)
    assert [alert.kind for alert in flows.calm(5).alerts()] == kinds


def test_a_drop_is_withdrawn_when_its_events_come_and_a_flood_among_them_is_found():
    flows = Flows()
    first, second = flows.send(flows.flows(100)), flows.send(flows.flows(100))
    assert [alert.kind for alert in flows.calm(2).alerts()] == ["drop", "drop"]
    batches = BATCHES.get(flows.state)
    flows.late(flows.flows(1900), first)
    flows.late(joined(flows.flows(1900), [ATTACKER] * 500, VICTIM), second)
    assert [anomaly.start for anomaly in anomalies_since(flows.state, batches)] == [first, second]
    (alert,) = flows.alerts()
    assert (alert.start, named(alert)) == (second, {f"u{ATTACKER}", f"p{VICTIM}"})


def test_a_surge_is_found_where_most_events_always_come_late():
    flows, surge = Flows(0), MONDAY + 100 * MINUTE
    for minute in range(130):
        starts = MONDAY + MINUTE * np.arange(max(minute - 9, 0), minute + 1)
        # On time the surge is as any other window.
        rates = np.where((starts == surge) & (starts < starts[-1]), 900, 200)
        parts = [flows.events(flows.flows(r), s) for r, s in zip(rates, starts, strict=True)]
        flows.stream.apply(flows.indexer.index(concatenate(parts)))
    assert [(alert.start, alert.kind) for alert in flows.alerts()] == [(surge, "surge")]


def test_a_few_late_events_change_no_score():
    traffic = Traffic().run(40)
    before = traffic.scores()
    late = traffic.events(traffic.visits(100), MONDAY + 33 * DAY)
    traffic.stream.apply(traffic.indexer.index(late))
    assert traffic.scores() == before


def test_an_outage_is_withdrawn_when_its_events_come():
    flows = Flows()
    start = flows.start
    assert [alert.kind for alert in flows.calm(2, 0).calm(3).alerts()] == ["empty"]
    flows.late(flows.flows(5), start)
    assert [alert.kind for alert in flows.alerts()] == ["empty"]
    flows.late(flows.flows(), start + MINUTE)
    flows.late(flows.flows(), start)
    assert flows.alerts() == []


def test_a_backfill_is_scored_among_its_own_windows_and_upsets_no_live_one():
    flows = Flows(0, first=MONDAY + DAY).calm(60)
    live, flows.start = flows.start, MONDAY
    (flood,) = flows.calm(80).flood(1)
    drop = flows.calm(10).send(flows.flows(200))
    flows.calm(10).start = live
    alerts = flows.calm(10).alerts()
    assert [(alert.start, alert.kind) for alert in alerts] == [(flood, "surge"), (drop, "drop")]
    assert named(alerts[0]) == {f"u{ATTACKER}", f"p{VICTIM}"}


def test_a_stray_far_ahead_costs_no_later_window_its_score():
    flows = Flows()
    flows.late(flows.flows(3), flows.start + 2000 * DAY)
    minutes = flows.calm(5).flood(3)
    assert [alert.start for alert in flows.calm(5).alerts()] == minutes


@pytest.mark.parametrize(
    ("missing", "loss"), [("zero", "gaussian"), ("zero", "poisson"), ("unknown", "gaussian")]
)
def test_an_overflowed_value_is_the_only_alert_and_hides_no_later_one(missing, loss):
    traffic, starts = Traffic(value="trips", missing=missing, model={"loss": loss}), []
    for day in range(60):
        visits = traffic.visits(300)
        visits.values[:] = traffic.rng.poisson(10, len(visits.values))
        if day in (40, 50):
            visits.users[0], visits.pages[0] = 3, 4000
            visits.values[0] = 4294967295 if day == 40 else 5000
            starts.append(traffic.start)
        traffic.send(visits)
    assert [alert.start for alert in traffic.alerts()] == starts
    assert traffic.alerts()[0].cells[0].ids == {"user": "u3", "page": "p4000"}
