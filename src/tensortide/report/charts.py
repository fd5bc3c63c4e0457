"""The geometry of the report's charts. Places are in percent, so that a page can stretch them."""

import math
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.forecast.cycles import cycles_of

_MOST_TICKS = 7
_PIN_WIDTH = 2.2
# From coarse to fine: what changes at a tick, and how the tick reads.
_TICK_FORMATS = (
    ("%Y", "%Y"),
    ("%Y%m", "%b %Y"),
    ("%Y%j", "%d %b"),
    ("%j%H", "%a %H:00"),
    ("%H%M", "%H:%M"),
    ("%M%S", "%H:%M:%S"),
)


class Curve(NamedTuple):
    line: str
    """SVG points in a box of 100 × 100."""
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(self.high, self.low, key=abs)

    def y(self, value: float) -> float:
        return round(100 * (self.high - value) / (self.high - self.low), 1)


class Bar(NamedTuple):
    label: str
    value: float
    length: float
    """In percent of the longest."""


class TimeAxis:
    """Windows in the order of time, pooled into at most `most` points.

    A long pause is drawn short, or one stray event could squeeze all others into a corner.
    """

    def __init__(self, calendar: Calendar, starts: np.ndarray, most: int) -> None:
        self._calendar, self._starts = calendar, starts
        steps = np.rint(np.diff(starts, prepend=starts[0]) / calendar.length)
        longest = max(len(starts) / 10, 10 * np.median(steps), 3)
        self._places = np.minimum(steps, longest).astype(np.int64).cumsum()
        span = int(self._places[-1]) + 1
        pooled = math.ceil(span / most)
        if pooled > 1:
            # Pooling whole days or weeks leaves no beat of their rhythm in the curve.
            cycle = max(round(c) for c in [1, *cycles_of(calendar).lengths] if c <= 4 * pooled)
            pooled = math.ceil(pooled / cycle) * cycle
        self._points = self._places // pooled
        self._windows = np.diff(np.append(np.arange(0, span, pooled), span))

    def x(self, start: int) -> float:
        points = len(self._windows) - 1
        return round(100 * np.interp(start, self._starts, self._points) / max(points, 1), 2)

    def means(self, values: np.ndarray, empty_is_zero: bool) -> Curve:
        """Of one value per window."""
        windows = self._windows if empty_is_zero else np.bincount(self._points)
        with np.errstate(invalid="ignore"):
            return _curve(np.bincount(self._points, values) / windows)

    def pins(self, starts: Iterable[int]) -> list[tuple[float, int]]:
        """A place for a marker on each window, and the lowest tier at which it hides no other."""
        pins: list[tuple[float, int]] = []
        for x in map(self.x, starts):
            taken = {tier for other, tier in pins if abs(other - x) < _PIN_WIDTH}
            pins.append((x, next(tier for tier in count() if tier not in taken)))
        return pins

    def ticks(self) -> list[tuple[float, str]]:
        starts = self._starts[np.diff(self._points, prepend=-1) > 0].tolist()
        labelled = [(start, self._calendar.label(start)) for start in starts]
        if not self._calendar.counts_steps:
            moments = [self._calendar.local(start) for start in starts]
            for key, text in _TICK_FORMATS:
                keys = [moment.strftime(key) for moment in moments]
                changes = [i for i in range(1, len(keys)) if keys[i] != keys[i - 1]]
                if len(changes) >= min(3, len(keys) - 1) > 0:
                    labelled = [(starts[i], moments[i].strftime(text)) for i in changes]
                    break
        ticks: list[tuple[float, str]] = []
        for start, label in labelled:
            if not ticks or self.x(start) - ticks[-1][0] >= 100 / _MOST_TICKS:
                ticks.append((self.x(start), label))
        return ticks


def bars(labels: list[str], values: list[float]) -> list[Bar]:
    longest = max(map(abs, values), default=0) or 1
    return [
        Bar(label, value, round(100 * abs(value) / longest, 1))
        for label, value in zip(labels, values, strict=True)
    ]


def _curve(values: np.ndarray) -> Curve:
    values = values.repeat(2) if len(values) == 1 else values
    known = ~np.isnan(values)
    low, high = values[known].min(initial=0), values[known].max(initial=0)
    curve = Curve("", float(low), float(high if high > low else 1))
    xs = np.linspace(0, 100, len(values))[known].tolist()
    points = (f"{x:.4g},{curve.y(y):g}" for x, y in zip(xs, values[known].tolist(), strict=True))
    return curve._replace(line=" ".join(points))
