"""Checking a window's total, a rating's mean and a run of empty windows against their forecasts."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.judging import TOLERANCE
from tensortide.anomalies.layout import FLAG_SCORE, LULL
from tensortide.anomalies.observation import SPREADS_PER_MISS
from tensortide.anomalies.surprise import CLIP, as_score, log_odds
from tensortide.core.calendar import DAY
from tensortide.forecast.outlook import STRIDE
from tensortide.forecast.running import RunningForecast
from tensortide.forecast.series import Series
from tensortide.state import State
from tensortide.state.schema.anomalies import OBSERVED_TOTALS, USUAL_TOTALS, Course

TOTAL, MEAN = range(2)

# Workdays say as little of a first weekend as this many windows would.
_FEW_WINDOWS = 4
# A run of empty windows that is not short is forecast afresh, at so many points.
_SHORT_GAP, _GAP_POINTS = 16, 64
# How many windows tell whether the stream is harder to forecast than usual.
_SPELL = 48


class Expectation(NamedTuple):
    """For the total and, of ratings, the mean. NaN while nothing is known."""

    values: list[float]
    spreads: list[float]
    windows: list[float]
    """As how many windows the history counts."""


class Totals:
    """Unless it `only_reads`, `expect` and `check_gap` now and then store the forecaster's plan."""

    def __init__(self, state: State, baselines: UsualTraffic, only_reads: bool = False) -> None:
        self._calendar, empty = baselines.calendar, [0.0, np.nan][: 1 + baselines.rated]
        self._usual = RunningForecast(state, USUAL_TOTALS, self._calendar, empty)
        self._usual.stores_plans = not only_reads
        self._observed = Series(state, OBSERVED_TOTALS, self._calendar, empty)
        self._noise_floor, self._checks = baselines.noise_floor, baselines.checks
        self._state = state
        self._cycles = self._usual.cycles
        self.span = self._cycles.span
        """How many windows the forecaster looks back on."""

    def expect(self, position: int, course: Course) -> Expectation:
        values, spreads = [], []
        for value, miss in self._usual.expect(position)[0]:
            values.append(value)
            spreads.append(SPREADS_PER_MISS * miss)
        spreads[TOTAL] *= math.sqrt(course.unrest)
        return Expectation(values, spreads, [self._windows(position, course), course.windows])

    def score(self, column: int, observed: float, expected: Expectation, size: float = 1) -> float:
        """`size` is the window's total over its forecast: a mean of fewer values strays further."""
        value, spread = expected.values[column], expected.spreads[column]
        if math.isnan(value + spread + observed):
            return 0.0
        if column == MEAN:
            spread = max(spread / math.sqrt(min(size, 1)), TOLERANCE**2 * abs(value))
            deviation = observed - value
        else:
            # On the Anscombe scale, where Poisson noise has a spread of 1.
            centre = self._root(value)
            spread = self._root(max(value, 0) + spread) - centre
            spread = max(spread, self._noise_floor, TOLERANCE * centre)
            deviation = self._root(observed) - centre
        if not deviation:
            return 0.0
        odds = log_odds(abs(deviation) / (spread or 1e-100), expected.windows[column])
        # Either side counts.
        score = as_score(odds, 2 * self._checks)
        if column == TOTAL and observed == 0 and self._noise_floor:
            # That scale overstates how rare no events are.
            return min(score, max(value, 0) * math.log10(2))
        return score

    def reconsider(
        self, position: int, observed: list[float], expected: Expectation, course: Course
    ) -> Expectation:
        """For a window that the forecast missed: what else explains it, if anything does.

        That is a habit; its recent bias; the same point of an earlier cycle, while the forecaster
        has seen few; or the last window, while it catches up with a change.
        """
        values, cycles = list(expected.values), self._cycles
        lags = cycles.lags(np.array([position]))[:LULL, :, 0]
        young = lags[:, self._young_cycles(position, course)]
        known = [*young.ravel(), *[course.newest] * course.is_catching_up]
        others = self._usual.read(np.array(known, np.int64))
        for column, value in enumerate(observed):
            offers = [values[column], *others[:, column].tolist()]
            offers += [values[column] * (1 + course.bias)] * (column == TOTAL)
            offers += self._habits(position, column, value, values[column], course)
            known_offers = (offer for offer in offers if not math.isnan(offer))
            values[column] = min(known_offers, key=lambda o: abs(o - value), default=math.nan)
        return expected._replace(values=values)

    def check_gap(self, course: Course, stop: int, is_over: bool) -> tuple[float, float]:
        """The score and usual total of the empty windows after the newest and before `stop`."""
        first, length = course.newest + 1, stop - course.newest - 1
        reach = min(length, self._cycles.span)
        positions = np.arange(first, first + reach, -(-reach // _GAP_POINTS))
        if length <= _SHORT_GAP:
            usual, misses = np.array(self._usual.expect(first, length))[:, TOTAL].T
        else:
            # Trials are dear, so those for the middle of the run serve all of it.
            forecaster = self._usual.forecaster(first, STRIDE)
            [(number, _)] = forecaster.by_horizon(positions[[len(positions) // 2]])
            mix, offers = forecaster.mix(number), forecaster.offers(positions)
            values = mix.apply(offers, forecaster.weekdays(positions))
            usual, misses = mix.around(values, 0)[:2, :, TOTAL]
        usual, windows = np.fmax(usual, 0), self._windows(first + length // 2, course)
        if is_over:
            # A pause that is long beside the stream so far may be its first night.
            windows = min(windows, _FEW_WINDOWS * (first - course.first) / length)

        weight = length / len(usual)

        def judged(usual: np.ndarray) -> tuple[float, float]:
            total, variances = usual.sum().item() * weight, (SPREADS_PER_MISS * misses) ** 2
            # Beyond Poisson noise, the errors of neighbouring windows partly go together.
            beyond = float((variances - self._noise_floor * usual) @ (usual > 0)) / len(usual)
            spread = math.sqrt(self._noise_floor * total + max(beyond, 0) * length**1.5)
            return self.score(TOTAL, 0.0, Expectation([total], [spread], [windows])), total

        if (found := judged(usual))[0] < FLAG_SCORE / 2:
            return found
        # Nothing is missing where earlier rounds of a cycle were empty too.
        lags = self._cycles.lags(positions)[:2]
        is_empty = (self._observed.read(lags)[..., TOTAL] == 0).all(axis=0)
        young = self._young_cycles(first, course)
        is_empty[young] |= (self._usual.read(lags[:, young])[..., TOTAL] == 0).any(axis=0)
        return judged(usual * ~is_empty.any(axis=0))

    def note_miss(self, total: float, expected: Expectation, course: Course) -> None:
        """Misses come in spells, of which the forecaster's long view of them shows little."""
        if (spread := expected.spreads[TOTAL]) > 0:
            usual = expected.values[TOTAL]
            miss = min(abs(total - usual) / spread, CLIP)
            course.unrest = max(course.unrest * (1 + (miss**2 - 1) / _SPELL), 1.0)
            share = 2 * (total - usual) / (total + abs(usual) or 1)
            course.bias += (share - course.bias) / _SPELL

    def write(self, position: int, observed: list[float], usual: list[float]) -> None:
        """NaN gives a window no weight."""
        self._observed.write(position, observed)
        self._usual.write(position, usual)

    def ignore(self, first: int, stop: int) -> None:
        self._usual.ignore(first, stop)

    def clear(self) -> None:
        for values, span, weights in (USUAL_TOTALS, OBSERVED_TOTALS):
            for key in (values, span, weights):
                key.remove(self._state)

    def accept(self, first: int, stop: int) -> None:
        """Give the forecaster what was kept from it in these windows."""
        positions = np.arange(max(first, stop - self._cycles.span), stop)
        for position, values in zip(
            positions.tolist(), self._observed.read(positions), strict=True
        ):
            self._usual.write(position, values)

    def _young_cycles(self, position: int, course: Course) -> np.ndarray:
        """A mask of those of which the forecaster has seen too few rounds."""
        return position - course.unsettled_since < LULL * np.array(self._cycles.lengths)

    def _root(self, total: float) -> float:
        return 2 * math.sqrt(max(total, 0) + 0.375 * self._noise_floor)

    def _habits(
        self, position: int, column: int, value: float, forecast: float, course: Course
    ) -> list[float]:
        """Earlier values, where the last two rounds of a cycle strayed alike and then came back."""
        cycles, found = self._cycles, []
        run = position - (course.held_since or position)
        lags = self._observed.read(cycles.lags(np.array([position]))[:2, :, 0])[..., column]
        is_alike = np.abs(lags - value) < abs(value - forecast) / 2
        # The first sign of the longest cycle is taken for it, since the next is so far off.
        is_alike[1, -1:] |= np.isnan(lags[1, -1:])
        for cycle in np.flatnonzero(is_alike.all(axis=0)):
            length = round(cycles.lengths[cycle])
            between = position - np.linspace(run + 1, 2 * length, _GAP_POINTS).astype(np.int64)
            came_back = np.abs(self._observed.read(between)[:, column] - value)
            if run < length and (came_back > abs(value - forecast) / 2).mean() > 1 / 8:
                found += lags[:, cycle].tolist()
        return found

    def _windows(self, position: int, course: Course) -> float:
        """A stream's first weekend, or its first workdays, are judged leniently."""
        calendar = self._calendar
        age = (position - course.first) * calendar.length
        if not calendar.counts_steps and calendar.length <= DAY and 0 < age < 7 * DAY:
            now, first = (calendar.local(calendar.start_at(p)) for p in (position, course.first))
            if (now.weekday() > 4) != (first.weekday() > 4):
                return min(course.windows, _FEW_WINDOWS)
        return course.windows
