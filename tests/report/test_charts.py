from datetime import UTC, datetime

import numpy as np
import pytest

from tensortide.core.calendar import DAY, HOUR, Calendar, microseconds
from tensortide.query.components import Component, Components
from tensortide.report.cards import make_cards
from tensortide.report.charts import TimeAxis

MONDAY = microseconds(datetime(2024, 1, 1, tzinfo=UTC))


def points(curve):
    return np.array([point.split(",") for point in curve.line.split()], float)


def card_of(calendar, starts, profile, top=None):
    found = Components([], starts, [Component(0, 1.0, top or {}, profile)])
    return make_cards(found, calendar, empty_is_zero=True)[0]


def test_an_empty_window_is_zero_for_amounts_and_left_out_for_other_values():
    axis = TimeAxis(Calendar("1"), np.array([0, 1, 3, 4]), 100)
    values = np.array([2.0, 4, 4, -4])
    assert axis.means(values, empty_is_zero=True).line == "0,25 25,0 50,50 75,0 100,100"
    assert axis.means(values, empty_is_zero=False).line == "0,25 25,0 75,0 100,100"


def test_many_windows_are_pooled_by_whole_days_so_that_their_rhythm_leaves_no_beat():
    hours = np.arange(24 * 400)
    curve = TimeAxis(Calendar("1h"), MONDAY + hours * HOUR, 750).means(hours % 24.0, True)
    assert len(points(curve)) == 400
    assert curve.high == 11.5
    assert not points(curve)[:, 1].any()


def test_a_stray_old_window_leaves_the_chart_to_the_others():
    starts = np.append(0, MONDAY + np.arange(300) * DAY)
    axis = TimeAxis(Calendar("1d"), starts, 750)
    assert axis.x(MONDAY) < 10
    assert [label for _, label in axis.ticks()][:2] == ["Jan 2024", "Mar 2024"]


def test_markers_of_neighbouring_windows_are_stacked():
    axis = TimeAxis(Calendar("1"), np.arange(101), 750)
    assert axis.pins([50, 10, 51, 49]) == [(50, 0), (10, 0), (51, 1), (49, 2)]


def test_the_shape_of_a_day_is_in_local_time_and_counts_empty_windows():
    noons = MONDAY + 3 * HOUR + np.delete(np.arange(15), [5, 6, 12, 13]) * DAY
    rhythms = dict(card_of(Calendar("1h", "Asia/Tokyo"), noons, np.full(11, 30.0)).rhythms)
    assert [(bar.label, bar.value) for bar in rhythms["Hour of day"] if bar.value] == [("12", 22)]
    hourly = [bar.value for bar in rhythms["Weekday"]]
    assert hourly == pytest.approx([90 / 49] + [30 / 24] * 4 + [0, 0])


def test_an_hour_mode_is_drawn_in_the_order_of_the_day():
    top = {"hour(at)": [("17", 0.75), ("9", 0.25)], "user": [("ann", 0.999), ("bob", 0.001)]}
    card = card_of(Calendar("1w"), np.array([MONDAY]), np.ones(1), top)
    ((title, bars),) = card.rhythms
    assert (title, len(bars), bars[9].length, bars[17].length) == ("hour(at)", 24, 33.3, 100)
    assert {mode: [bar.label for bar in bars] for mode, bars in card.leaders.items()} == {
        "user": ["ann"]
    }
