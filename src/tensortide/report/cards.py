"""What the report shows of each component."""

from typing import NamedTuple

import numpy as np

from tensortide.config.events import parse_mode
from tensortide.core.calendar import DAY, HOUR, Calendar
from tensortide.query.components import Component, Components
from tensortide.report.charts import Bar, Curve, TimeAxis, bars

IDS_NEEDED = 24
"""Enough of each mode's leading ids to draw a whole day of an hour() mode."""

_IDS_SHOWN = 5
_PROFILE_POINTS = 120
_LABELS = {
    "hour": [str(hour) for hour in range(24)],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
}
_TITLES = {"hour": "Hour of day", "weekday": "Weekday", "month": "Month"}


class Card(NamedTuple):
    number: int
    share: float
    """Of all components' weight."""
    leaders: dict[str, list[Bar]]
    profile: Curve
    rhythms: list[tuple[str, list[Bar]]]


class Rhythm:
    """Averages a time profile by hour of day or by weekday."""

    def __init__(self, part: str, units: np.ndarray, per_bar: int, empty_is_zero: bool) -> None:
        """`units` has each window's hour or day, counted from a Monday's midnight."""
        self.part, count = part, len(_LABELS[part])
        cycle = count * per_bar
        self._phases, phases = units % cycle // per_bar, np.arange(cycle)
        if empty_is_zero:
            passes = (units[-1] - phases) // cycle - (units[0] - 1 - phases) // cycle
            counts = passes.reshape(count, per_bar).sum(axis=1)
        else:
            counts = np.bincount(self._phases, minlength=count)
        self._counts = np.maximum(counts, 1)

    def of(self, profile: np.ndarray) -> list[Bar]:
        means = np.bincount(self._phases, profile, len(self._counts)) / self._counts
        return bars(_LABELS[self.part], means.tolist())


def make_cards(found: Components, calendar: Calendar, empty_is_zero: bool) -> list[Card]:
    axis = TimeAxis(calendar, found.starts, _PROFILE_POINTS)
    rhythms = _window_rhythms(calendar, found.starts, empty_is_zero)
    weight = sum(component.weight for component in found.components) or 1
    return [
        Card(
            component.index,
            component.weight / weight,
            _leaders(component),
            axis.means(component.profile, empty_is_zero),
            _mode_rhythms(component)
            + [(_TITLES[r.part], r.of(component.profile)) for r in rhythms],
        )
        for component in found.components
    ]


def _leaders(component: Component) -> dict[str, list[Bar]]:
    leaders = {}
    for mode, top in component.top.items():
        if not parse_mode(mode).part:
            shown = bars([name for name, _ in top], [entry for _, entry in top])[:_IDS_SHOWN]
            leaders[mode] = [bar for bar in shown if bar.length >= 1]
    return leaders


def _mode_rhythms(component: Component) -> list[tuple[str, list[Bar]]]:
    """A mode such as hour(departed) is drawn whole and in order."""
    rhythms = []
    for mode, top in component.top.items():
        if part := parse_mode(mode).part:
            entries, labels = dict(top), _LABELS[part]
            rhythms.append((mode, bars(labels, [entries.get(label, 0.0) for label in labels])))
    return rhythms


def _window_rhythms(calendar: Calendar, starts: np.ndarray, empty_is_zero: bool) -> list[Rhythm]:
    if calendar.counts_steps or calendar.length > DAY:
        return []
    moments = [calendar.local(start) for start in starts.tolist()]
    # Day 1 of the calendar was a Monday.
    days = np.array([moment.toordinal() - 1 for moment in moments])
    span = starts[-1] - starts[0] + calendar.length
    units, per_day, rhythms = days, 1, []
    if calendar.length < DAY:
        units, per_day = 24 * days + [moment.hour for moment in moments], 24
        if span > HOUR:
            rhythms.append(Rhythm("hour", units, 1, empty_is_zero))
    if span >= 7 * DAY:
        rhythms.append(Rhythm("weekday", units, per_day, empty_is_zero))
    return rhythms
