import msgspec
import numpy as np
import pytest

from support.flows import Flows
from support.traffic import Traffic
from tensortide.anomalies.acceptance import accept_changes
from tensortide.anomalies.incidents import find_incidents, with_incidents
from tensortide.anomalies.open_scores import OpenWindowScorer
from tensortide.anomalies.reading import IdCause
from tensortide.state.id_rows import rows_for_new


def learn(traffic, visits):
    traffic.stream.apply(traffic.indexer.index(traffic.events(visits, traffic.start)))
    traffic.start = traffic.calendar.end(traffic.start)


def alert(traffic, visits, count=None, events=None):
    """For the first `count` of the coming window's visits."""
    part = traffic.events(visits, traffic.start)[:count]
    coords, new_ids = np.zeros((len(part), 3), np.int32), []
    for mode, ids in enumerate(part.ids):
        rows, new, _ = traffic.indexer.look_up(mode, ids)
        places = np.searchsorted(new, np.array(ids.tolist())[rows < 0]) if new else []
        rows[rows < 0] = rows_for_new(traffic.state, mode, len(new))[places]
        coords[:, mode] = rows
        new_ids.append(new)
    scorer = OpenWindowScorer(traffic.state)
    return scorer.alert(traffic.start, coords, part.values, new_ids, events or len(part))


@pytest.fixture
def traffic():
    traffic = Traffic()
    for _ in range(30):
        learn(traffic, traffic.visits(1000))
    return traffic


def test_no_part_of_a_usual_window_alerts(traffic):
    for _ in range(20):
        visits = traffic.visits(1000)
        assert not any(alert(traffic, visits, count) for count in (1, 3, 10, 100, 500, None))
        learn(traffic, visits)


def test_a_new_ids_flood_alerts_early_and_joins_its_incident(traffic):
    flood = traffic.visits(1000).move(200, [77], [3])
    found = alert(traffic, flood, 250)
    assert found.provisional and "u77" in [cause.id for cause in found.ids]
    learn(traffic, flood)
    (closed,) = find_incidents(traffic.state, provisional=[found])
    assert not closed.provisional and closed.alerts == 1

    again = with_incidents(traffic.state, [alert(traffic, flood, 250)])
    (incident,) = find_incidents(traffic.state, provisional=again)
    assert incident.provisional and incident.alerts == 2 and incident.first_window == found.window


def test_a_flood_over_several_open_windows_is_one_incident(traffic):
    flood = traffic.visits(1000).move(200, [77], [3])
    first = alert(traffic, flood)
    traffic.start = traffic.calendar.end(traffic.start)
    alerts = with_incidents(traffic.state, [alert(traffic, flood), first])
    (incident,) = find_incidents(traffic.state, provisional=alerts)
    assert (incident.alerts, incident.first_window) == (2, first.window)


def test_a_surge_counts_the_events_that_are_no_longer_held(traffic):
    found = alert(traffic, traffic.visits(1000), 500, events=5000)
    assert (found.kind, found.observed) == ("surge", 5000)


def test_an_accepted_surge_raises_no_alert_in_the_open_window(traffic):
    for _ in range(3):
        learn(traffic, traffic.visits(3000))
    assert alert(traffic, traffic.visits(3000)).kind == "surge"
    accept_changes(traffic.state)
    assert alert(traffic, traffic.visits(3000)) is None


def test_a_provisional_surge_of_all_ids_joins_the_last_whichever_of_them_it_names():
    flows = Flows().calm(1, 4000)
    (first,) = flows.alerts()
    other = IdCause("user", "someone else", 30.0, 10.0, 4.0, "amount")
    coming = msgspec.structs.replace(first, window="next", start=first.end, ids=[other])
    assert first.ids
    assert with_incidents(flows.state, [coming])[0].incident == first.window
