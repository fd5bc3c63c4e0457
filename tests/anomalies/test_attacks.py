"""Floods, ramps, scans and losses in a network's flows, and what makes them usual."""

import numpy as np
import pytest

from support.flows import ATTACKER, MINUTE, VICTIM, Flows, joined
from support.traffic import MONDAY, named
from tensortide.anomalies.acceptance import accept_changes
from tensortide.config.root import parse_config
from tensortide.errors import InputError

SOURCE, TARGET = f"u{ATTACKER}", f"p{VICTIM}"


def starts(anomalies):
    return [anomaly.start for anomaly in anomalies]


@pytest.mark.parametrize("size", [150, 3000, 100_000])
def test_a_flood_alerts_while_it_lasts_as_one_incident_and_its_end_does_not(size):
    flows = Flows()
    minutes = flows.flood(60, size)
    (incident,) = flows.client().incidents()
    assert incident.open
    assert starts(flows.calm(20).alerts()) == minutes
    for alert in flows.alerts():
        assert {cause.id for cause in alert.ids[:2]} == {SOURCE, TARGET}
        assert alert.cells[0].ids == {"user": SOURCE, "page": TARGET}
        assert alert.cells[0].observed >= size > 10 * alert.cells[0].expected
    (incident,) = flows.client().incidents()
    assert (incident.start, incident.end) == (minutes[0], minutes[-1] + MINUTE)
    assert (incident.open, incident.alerts) == (False, 60)
    assert incident.score == max(alert.score for alert in flows.alerts())
    assert {cause.id for cause in incident.ids[:2]} == {SOURCE, TARGET}


def test_a_flood_too_small_for_one_window_alerts_once_it_has_gone_on():
    flows = Flows()
    minutes = flows.flood(15, 3)
    alerts = starts(flows.calm(15).alerts())
    assert alerts[0] > minutes[0]
    assert alerts == minutes[-len(alerts) :]
    assert len(alerts) >= 10


def test_a_ramp_alerts_while_it_rises_and_not_when_it_stops():
    flows = Flows()
    ramp = [flows.send(flows.flows(2000 * 1.05**minute)) for minute in range(1, 15)]
    alerts = flows.calm(20).alerts()
    assert starts(alerts)[-10:] == ramp[-10:]
    assert {alert.kind for alert in alerts} == {"surge"}
    assert len(flows.client().incidents()) == 1


@pytest.mark.parametrize("first_target", [100, 3000])
def test_a_busy_host_that_contacts_100_new_targets_is_named(first_target):
    flows = Flows(0)

    def usual():
        visits = flows.flows()
        visits.users[:600], visits.pages[:600] = 0, flows.rng.integers(40, size=600)
        visits.pages[visits.users == 0] %= 40
        return visits

    for _ in range(120):
        flows.send(usual())
    start = flows.send(joined(usual(), 0, first_target + np.arange(100)))
    (alert,) = flows.alerts()
    assert (alert.start, alert.ids[0].id, alert.ids[0].measure) == (start, "u0", "partners")
    assert (alert.ids[0].observed, alert.ids[0].expected) == pytest.approx((140, 40), rel=0.15)


def test_a_sweep_over_new_ids_does_not_make_ordinary_sessions_alert():
    flows, targets = Flows(0), iter(range(200, 5000))

    def send_with_a_session():
        size = flows.rng.integers(5, 40)
        flows.send(joined(flows.flows(300), flows.rng.integers(200), [next(targets)] * size))

    for _ in range(60):
        send_with_a_session()
    sweep = flows.send(joined(flows.flows(300), ATTACKER, [next(targets) for _ in range(4000)]))
    for _ in range(40):
        send_with_a_session()
    assert starts(flows.alerts()) == [sweep]


def test_a_loss_after_empty_minutes_is_a_drop():
    flows = Flows().calm(10, 0).calm(5, 100).calm(10)
    assert [alert.kind for alert in flows.alerts()] == ["empty"] + ["drop"] * 5
    assert [alert.expected for alert in flows.alerts()[1:]] == pytest.approx([2000] * 5, rel=0.05)
    assert [incident.kind for incident in flows.client().incidents()] == ["drop", "empty"]


@pytest.mark.parametrize("accept_after", ["15m", 15])
def test_a_lasting_change_is_accepted_after_the_stated_time(accept_after):
    flows = Flows(anomalies={"accept_after": accept_after})
    minutes = flows.flood(45)
    assert starts(flows.alerts()) == minutes[:15]
    start = flows.send(joined(joined(flows.flows(), [ATTACKER] * 3000, VICTIM), [9] * 200, 11))
    assert (flows.alerts()[-1].start, named(flows.alerts()[-1])) == (start, {"u9", "p11"})


@pytest.mark.parametrize("change", ["flood", "doubling"])
def test_a_change_is_accepted_on_request(change):
    flows = Flows()

    def go_on(minutes):
        return flows.flood(minutes) if change == "flood" else flows.calm(minutes, 4000)

    go_on(3)
    accept_changes(flows.state)
    go_on(40)
    assert len(flows.alerts()) == 3
    assert not flows.client().incidents(only_open=True)


def test_an_id_that_bursts_by_habit_stops_alerting_unless_it_outdoes_itself():
    flows, bursts = Flows(), []
    for pause in (17, 9, 23, 14, 11, 19):
        bursts += flows.calm(pause).flood(2, 1000)
    assert starts(flows.alerts()) == bursts[:6]
    assert flows.calm(12).flood(3, 20_000) == starts(flows.alerts())[6:]


def test_frequent_bursts_become_usual():
    flows = Flows()
    for pause in (17, 9, 23, 14, 11, 19, 8, 15):
        [last] = flows.calm(pause).flood(1, 1000)
    assert flows.scores()[-1].start == last
    assert flows.scores()[-1].score < 3


def test_a_habit_of_bursts_to_many_targets_stops_alerting_but_excuses_no_flood_of_one():
    flows, bursts = Flows(), []
    for pause in (17, 9, 23, 14, 11):
        bursts += flows.calm(pause).flood(2, 1000, target=flows.rng.integers(200, size=1000))
    assert starts(flows.alerts()) == bursts[:6]
    assert flows.calm(12).flood(1, 1000) == starts(flows.alerts())[6:]


@pytest.mark.parametrize("pauses", [(17, 9, 23), (17, 9, 23, 14, 11, 19, 8, 15)])
def test_a_habit_of_short_bursts_does_not_excuse_a_long_flood(pauses):
    flows = Flows()
    for pause in pauses:
        flows.calm(pause).flood(1, 1000)
    minutes = flows.calm(10).flood(40, 1500)
    alerts = starts(flows.calm(10).alerts())
    assert alerts[-38:] == minutes[2:]


def test_a_backfill_does_not_silence_a_flood():
    flows, minutes = Flows(), []
    for step in range(8):
        minutes += flows.flood(1, 1000, target=flows.rng.integers(200, size=1000))
        flows.late(flows.flows(), MONDAY - (30 - step) * MINUTE)
    assert set(minutes) <= set(starts(flows.alerts()))


def test_changing_mute_does_not_accept_a_flood_that_goes_on():
    flows = Flows()
    minutes = flows.flood(3)
    flows.config = Flows(0, anomalies={"mute": {"user": ["u9"]}}).config
    flows.resume(flows.state)
    minutes += flows.flood(5)
    assert starts(flows.alerts()) == minutes


def test_a_muted_id_is_spelt_as_those_of_events_are():
    flows = Flows(anomalies={"mute": {"user": [f" {SOURCE}"]}})
    flows.flood(2)
    assert flows.alerts() == []


def test_an_incident_closes_during_a_usual_silence():
    flows = Flows(0)
    for _ in range(8):
        flows.calm(10).calm(50, 0)
    flows.calm(9).flood(1)
    assert flows.stream.scorer.silence(flows.start + 2 * MINUTE) < 4
    assert flows.client().incidents(only_open=True)
    assert flows.stream.scorer.silence(flows.start + 3 * MINUTE) < 4
    assert not flows.client().incidents(only_open=True)


def test_a_muted_id_raises_no_alert_and_hides_no_other():
    flows = Flows(anomalies={"mute": {"user": [SOURCE, "u4000"]}})
    flows.flood(2), flows.flood(2, source=4000)
    start = flows.send(joined(joined(flows.flows(), [ATTACKER] * 3000, VICTIM), [9] * 200, 11))
    (alert,) = flows.alerts()
    assert (alert.start, named(alert)) == (start, {"u9", "p11"})


def test_muting_a_busy_id_of_a_running_stream_raises_no_alert():
    flows = Flows(0)
    flows.flood(120, 2000)
    flows.config = Flows(0, anomalies={"mute": {"user": [SOURCE]}}).config
    flows.resume(flows.state)
    flows.flood(30, 2000)
    assert flows.alerts() == []


@pytest.mark.parametrize(
    ("table", "message"),
    [({"accept_after": "soon"}, "neither a time"), ({"mute": {"host": ["a"]}}, "'host'")],
)
def test_wrong_settings_are_refused(table, message):
    events = {"modes": ["user"], "time": "at", "window": "1m"}
    with pytest.raises(InputError, match=message):
        parse_config({"name": "flows", "events": events, "anomalies": table})


def test_two_attacks_in_a_row_are_two_incidents_and_can_be_filtered():
    flows = Flows()
    first, second = flows.flood(5), flows.flood(5, source=120, target=50)
    client, label = flows.client(), flows.calendar.label
    assert starts(client.incidents()) == [second[0], first[0]]
    assert starts(client.incidents(ids={"user": SOURCE})) == [first[0]]
    assert starts(client.incidents(ids={"user": [SOURCE, "u120"], "page": "p50"})) == [second[0]]
    assert starts(client.incidents(since=label(first[-1]), until=label(first[-1]))) == [first[0]]
    assert starts(client.incidents(k=1)) == starts(client.incidents(only_open=True)) == [second[0]]
    assert client.incidents(ids={"user": "nobody"}) == []
    found = client.anomalies(99, 4, since=label(first[3]), ids={"page": TARGET})
    assert sorted(starts(found)) == first[3:]
    with pytest.raises(InputError, match="is after until"):
        client.incidents(since=label(second[0]), until=label(first[0]))


def test_an_outage_is_an_open_incident_while_it_lasts():
    flows = Flows()
    first = flows.start
    assert flows.stream.scorer.silence(first + 3 * MINUTE) > 4
    (incident,) = flows.client().incidents(only_open=True)
    assert (incident.kind, incident.start, incident.end) == ("empty", first, first + 3 * MINUTE)
    (incident,) = flows.calm(5, 0).calm(1).client().incidents()
    assert (incident.open, incident.start, incident.end) == (False, first, first + 5 * MINUTE)
