"""Surges, drops, empty windows and silence, against the seasons."""

from datetime import UTC, datetime

import numpy as np
import pytest

from support.traffic import MONDAY, Traffic, office_hours, quiet_weekends
from tensortide.anomalies.layout import ALERT_SCORE
from tensortide.core.calendar import DAY, HOUR, microseconds


@pytest.mark.parametrize("rate", [0.3, 5, 400])
def test_plain_noise_raises_no_alert_and_seldom_scores_2(rate):
    scores = np.array([anomaly.score for anomaly in Traffic("1m").run(600, rate).scores()])
    assert scores.max() < ALERT_SCORE
    assert np.mean(scores >= 2) < 0.025


def test_a_weekend_total_is_a_drop_on_a_weekday_and_a_weekday_total_a_surge_at_the_weekend():
    traffic = Traffic().run(7 * 8 + 2, quiet_weekends)
    wednesday = traffic.send(traffic.visits(150))
    traffic.run(7 + 3, quiet_weekends)
    sunday = traffic.send(traffic.visits(600))
    drop, surge = traffic.run(21, quiet_weekends).alerts()
    assert (drop.start, drop.window, drop.kind) == (wednesday, "2024-02-28", "drop")
    assert (surge.start, surge.kind) == (sunday, "surge")
    assert (drop.observed, drop.expected) == pytest.approx((150, 600), rel=0.2)
    assert drop.ids and all(cause.observed < cause.expected for cause in drop.ids + drop.cells)


@pytest.mark.parametrize("window", ["1s", "15m", "7h", "3d", "1w", "1mo", "1y", "1"])
def test_any_window_length_finds_a_drop(window):
    traffic = Traffic(window).run(40)
    start = traffic.send(traffic.visits(60))
    assert [(a.start, a.kind) for a in traffic.run(10).alerts()] == [(start, "drop")]


def test_months_are_compared_with_the_same_month_of_other_years():
    def rate(moment):
        return 1200 if moment.month == 12 else 300

    traffic = Traffic("1mo").run(12 * 5 + 11, rate).run(1, 300)
    later = [(a.window, a.kind) for a in traffic.alerts() if a.window >= "2025"]
    assert later == [("2029-12", "drop")]


def test_steady_growth_of_events_and_ids_is_usual_but_a_drop_within_it_is_not():
    traffic = Traffic()
    for day in range(120):
        rate = 50 * 1.04**day
        start = traffic.send(traffic.visits(rate / 2 if day == 119 else rate, 20 + 10 * day))
    assert [(a.start, a.kind) for a in traffic.alerts()] == [(start, "drop")]


def test_a_lasting_change_becomes_usual():
    traffic = Traffic().run(60, 300)
    changed = traffic.start
    alerts = traffic.run(60, 900).alerts()
    assert alerts[0].start == changed
    assert alerts[-1].start < changed + 10 * DAY


def test_nights_weekends_and_summer_time_raise_no_alert():
    first = microseconds(datetime(2024, 3, 4, 8, tzinfo=UTC))
    traffic = Traffic("1h", first, timezone="Europe/Berlin").run(24 * 7 * 6, office_hours)
    assert traffic.alerts() == []


def test_a_first_weekend_raises_no_alert():
    assert Traffic("1h").run(24 * 16, quiet_weekends).alerts() == []


def test_empty_windows_that_are_usually_busy_are_one_anomaly():
    traffic = Traffic("1h").run(24 * 23 + 10, office_hours)
    first = traffic.start
    (alert,) = traffic.run(3, 0).run(24, office_hours).alerts()
    assert (alert.kind, alert.start, alert.end) == ("empty", first, first + 3 * HOUR)
    assert (alert.observed, alert.expected) == (0, pytest.approx(600, rel=0.1))


def test_a_stray_old_event_costs_no_rows_and_hides_no_drop():
    traffic = Traffic("1h", MONDAY - 45 * 365 * DAY).run(1, 5)
    traffic.start = MONDAY
    start = traffic.run(72).send(traffic.visits(30))
    assert traffic.alerts()[-1].start == start
    assert len(traffic.scores()) == 74


def test_silence_scores_only_once_events_are_due_and_then_rises():
    traffic = Traffic("1h")
    assert traffic.stream.scorer.silence(MONDAY) == 0
    friday_evening = traffic.run(24 * 25 + 17, office_hours).start
    monday_morning = friday_evening + 64 * HOUR
    silence = traffic.stream.scorer.silence
    assert silence(friday_evening - DAY) == 0
    assert silence(friday_evening + DAY) < 2
    assert silence(monday_morning + HOUR // 2) < 2
    later = [silence(monday_morning + wait) for wait in (HOUR, 4 * HOUR, 30 * DAY, 9000 * DAY)]
    assert later[0] > ALERT_SCORE
    assert later == sorted(later)
