"""Checking a window's ids and cells against what is usual for them, and learning that."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensortide.anomalies import cell_memory, profiles
from tensortide.anomalies.layout import FLAG_SCORE, Measure
from tensortide.anomalies.observation import AMOUNTS, CELLS, MOST_CELLS, WindowSummary
from tensortide.anomalies.profiles import DEVIANCE, MARK, MASS, SHARE, Rules, Tally
from tensortide.anomalies.surprise import (
    CALIBRATION_FIELDS,
    as_score,
    calibrate,
    excused,
    scores_of,
)
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.core.calendar import DAY
from tensortide.core.losses import LOSSES
from tensortide.kernels.jit import kernel
from tensortide.state import State
from tensortide.state.schema.anomalies import (
    ANOMALY_SETTINGS,
    CALIBRATIONS,
    CELL_PROFILES,
    CHECK_RECORDS,
    ID_PROFILES,
    WATCHED,
    Course,
)
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.model import SETTINGS

# Profiles fade by half in two weeks, within these bounds on the number of windows.
_HALF_LIFE, _HALF_LIVES = 14 * DAY, (14, 20_000)
# So many of a mode's heaviest ids are checked even when a window lacks them.
_WATCHED = 32

_NONE = np.empty(0)


class Check(NamedTuple):
    """One measure of each id of a mode, or of each cell."""

    mode: int | None
    """None for cells."""
    measure: Measure
    number: int
    """Its row among the records."""
    rows: np.ndarray
    """The ids' rows: the window's slices, then the watched. For cells, their coordinates."""
    amounts: np.ndarray
    verdict: np.ndarray
    """As `profiles.judge` gives it. For values, the shares are the values expected."""
    tally: Tally


class Assessment(NamedTuple):
    observation: WindowSummary
    checks: list[Check]
    pairs: np.ndarray
    """For each cell, the score of being new and implausible; or empty."""
    level: float
    """The total without what unusual ids have added or left out."""
    records: np.ndarray
    calibrations: np.ndarray
    rules: Rules

    @property
    def score(self) -> float:
        best = max(check.tally.score for check in self.checks)
        return max(best, float(self.pairs.max())) if len(self.pairs) else best

    @property
    def excused(self) -> float:
        """What habitual bursts have added to the total."""
        return max((c.tally.excused for c in self.checks if c.measure == "amount"), key=abs)

    def scores(self, check: Check) -> np.ndarray:
        """Of each of its ids or cells."""
        calibration = self.calibrations[int(check.measure == "value")]
        tests = check.tally.tests * self.rules.checks
        scores = scores_of(check.verdict[DEVIANCE], tests, calibration)
        for place in (check.verdict[MARK] > profiles.FLAGGED).nonzero()[0]:
            scores[place] = excused(scores[place])
        return scores

    def cell_scores(self) -> np.ndarray:
        """What the events of each observed cell score. An id that fell adds nothing to them."""
        cells = self.observation.cells.cells
        best = self.pairs.copy() if len(self.pairs) else np.zeros(len(cells))
        for check in self.checks:
            scores = self.scores(check)
            if check.measure != "value":
                scores *= check.verdict[DEVIANCE] > 0
            np.maximum(
                best, scores if check.mode is None else scores[cells[:, check.mode]], out=best
            )
        return best


class UsualTraffic:
    """Only `learn` changes the state."""

    def __init__(self, state: State) -> None:
        events, settings = EVENTS.get(state), SETTINGS.get(state)
        self._state, self._modes = state, len(events.modes)
        self.calendar = calendar = events.calendar()
        self.rated = settings.missing == "unknown"
        """Only given cells count, so a window's amount is their number, and values are apart."""
        is_count = self.rated or events.value is None or LOSSES[settings.loss].discrete
        self.noise_floor = float(is_count)
        self.half_life = float(np.clip(_HALF_LIFE / calendar.length, *_HALF_LIVES))
        self._accept_after = ANOMALY_SETTINGS.get(state, AnomaliesConfig()).accept_windows(calendar)
        # With one mode besides time, a cell is an id.
        self._has_cells = self._modes > 1
        self.checks = 1.0 + self.rated + (2 * self._modes + 2 if self._has_cells else 1)
        """How many a window is put through, those of its total included."""
        self._profiles = [ID_PROFILES.at(mode=n) for n in range(self._modes)]
        self._watched = [WATCHED.at(mode=n) for n in range(self._modes)]
        self._no_profiles = np.zeros((0, 2 * profiles.FIELDS), np.float32)

    @property
    def usual_spread(self) -> float:
        """Of ratings around the model's."""
        spreads, windows = self._records()[-1, :2].tolist()
        return spreads / windows if windows else 0.0

    def usual_shares(self, rows: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        """Of each mode's `rows`, among those. One without a profile has the least of the rest."""
        shares = []
        for mode, touched in enumerate(rows):
            table = self._table(mode)
            amounts = np.zeros(len(touched))
            known = touched[: touched.searchsorted(len(table))]
            amounts[: len(known)] = table[known, profiles.AMOUNT]
            amounts[amounts == 0] = amounts[amounts > 0].min() if amounts.any() else 1
            shares.append(amounts / amounts.sum())
        return shares

    def accepted_run(self, position: int, course: Course) -> int:
        """How long a run of flagged windows must be at `position` to become usual."""
        if course.accepted is None:
            return self._accept_after + 1
        return min(self._accept_after + 1, max(position - course.accepted, 1))

    def assess(
        self, seen: WindowSummary, position: int, forecast: float, course: Course, with_falls: bool
    ) -> Assessment:
        """A window before the newest counts the less the older it is."""
        now = max(position, course.newest)
        records = self._records() * 0.5 ** ((now - course.newest) / self.half_life)
        run = self.accepted_run(position, course) if position > course.newest else math.inf
        weight = max(0.5 ** ((now - position) / self.half_life), 1e-6)
        rules = Rules(float(now), self.half_life, float(run), self.noise_floor, self.checks, weight)
        forecast = forecast if forecast > 0 else seen.total
        total, modes = seen.total, range(self._modes)
        ids = [
            _with_watched(seen.cells.rows[n], seen.sums[n], self._watched_rows(n)) for n in modes
        ]

        def judge_amounts(level: float) -> list[Check]:
            low, high = min(level, forecast) * with_falls, max(level, forecast)
            return [
                self._judge(n, "amount", rows, sums[AMOUNTS], records, (low, high, forecast), rules)
                for n, (rows, sums) in enumerate(ids)
            ]

        # A flood swells the total, so the other ids are judged again by the total without it.
        checks, level = judge_amounts(total), total
        if any(check.tally.marked for check in checks):
            levels = (max(total - check.tally.marked, 1e-3 * forecast) for check in checks)
            level = min(levels, key=lambda level: abs(level - forecast)) or total
            checks = judge_amounts(level)
        pairs = _NONE
        if self.rated:
            checks += self._judge_values(seen, records, rules)
        elif self._has_cells:
            checks += self._judge_partners(seen, ids, forecast, records, rules)
            totals = 0.0, max(level, forecast), forecast
            check, pairs = self._judge_cells(seen, checks, totals, records, rules)
            checks.append(check)
        return Assessment(seen, checks, pairs, level, records, self._calibrations(), rules)

    def against_forecast(self, assessment: Assessment, forecast: float) -> Assessment:
        """With no allowance for the window's own total, to explain that total."""
        seen, checks, _, _, records, _, rules = assessment
        totals = forecast, forecast, forecast
        again = [
            self._judge(mode, "amount", check.rows, check.amounts, records, totals, rules)
            for mode, check in enumerate(checks[: self._modes])
        ]
        rest = [check for check in checks[self._modes :] if check.measure != "value"]
        if rest and rest[-1].mode is None:
            rest[-1], _ = self._judge_cells(seen, again, totals, records, rules)
        return assessment._replace(checks=again + rest, level=forecast)

    def usual_cells(self, assessment: Assessment, ids: list[tuple[int, int]]) -> Check | None:
        """The remembered cells of some ids, by mode and row, whether the window has them or not."""
        seen, checks, _, level, records, calibrations, rules = assessment
        if checks[-1].mode is not None or self.rated or seen.nnz > MOST_CELLS:
            return None
        keys, table = cell_memory.remembered(self._state, self._modes)
        is_theirs = np.zeros(len(keys), bool)
        for mode, row in ids:
            is_theirs |= keys[:, mode] == row
        rows, observed = is_theirs.nonzero()[0], np.zeros(len(keys) + 1)
        observed[cell_memory.find(keys, checks[-1].rows)] = checks[-1].amounts
        totals, amounts = (level, level, level), observed[rows]
        judged = profiles.judge(
            table, 0, rows, amounts, _NONE, records[-1], calibrations[0], totals, rules
        )
        return Check(None, "amount", len(records) - 1, keys[rows], amounts, *judged)

    def learn(self, assessment: Assessment) -> None:
        """The state must have the window's ids."""
        state, (seen, checks, _, level, records, calibrations, rules) = self._state, assessment
        if not seen.total:
            return
        records, calibrations = records.copy(), calibrations.copy()
        if records[0, MASS] and rules.weight > 0.5:
            for of_values, calibration in enumerate(calibrations):
                if tallies := [c.tally for c in checks if (c.measure == "value") == of_values]:
                    is_flagged = max(tally.score for tally in tallies) >= FLAG_SCORE
                    calibrate(calibration, max(tally.deviance for tally in tallies), is_flagged)
            CALIBRATIONS.set(state, calibrations)
        for mode, measure, number, rows, amounts, verdict, tally in checks:
            record, total, column, used = records[number], level, 0, rules
            if measure == "value":
                continue
            if mode is None:
                rows, table = cell_memory.remember(state, rows, rules), CELL_PROFILES.get(state)
            else:
                table = self._profiles[mode].open(state, 2 * profiles.FIELDS, np.float32)
                table.grow(len(state.ids[mode]))
            if measure == "partners":
                total, column = max(seen.nnz - tally.marked, 1.0), profiles.FIELDS
                used = rules._replace(noise_floor=1.0)
            written = profiles.learn(
                table.data, column, rows, amounts, verdict, tally, record, total, used
            )
            if measure == "amount":
                table.mark(written)
                if mode is not None:
                    self._watched[mode].set(state, _heaviest(table.data, rows, rules))
        if seen.residuals:
            records[-1, :2] += seen.residuals.spread, 1
        CHECK_RECORDS.set(state, records)

    def _records(self) -> np.ndarray:
        """Amounts by mode, partners or values by mode, then cells."""
        records = CHECK_RECORDS.find(self._state)
        shape = 2 * self._modes + 1, profiles.RECORD_FIELDS
        return np.zeros(shape) if records is None else records

    def _calibrations(self) -> np.ndarray:
        calibrations = CALIBRATIONS.find(self._state)
        return np.zeros((2, CALIBRATION_FIELDS)) if calibrations is None else calibrations

    def _table(self, mode: int) -> np.ndarray:
        table = self._profiles[mode].find(self._state)
        return self._no_profiles if table is None else table.data

    def _watched_rows(self, mode: int) -> np.ndarray:
        watched = self._watched[mode].find(self._state)
        return np.empty(0, np.int64) if watched is None else watched

    def _judge(
        self,
        mode: int,
        measure: Measure,
        rows: np.ndarray,
        amounts: np.ndarray,
        records: np.ndarray,
        totals: tuple[float, float, float],
        rules: Rules,
    ) -> Check:
        is_second = measure == "partners"
        number, column = mode + is_second * self._modes, is_second * profiles.FIELDS
        judged = profiles.judge(
            self._table(mode),
            column,
            rows,
            amounts,
            _NONE,
            records[number],
            self._calibrations()[0],
            totals,
            rules,
        )
        return Check(mode, measure, number, rows, amounts, *judged)

    def _judge_partners(
        self,
        seen: WindowSummary,
        ids: list[tuple[np.ndarray, np.ndarray]],
        forecast: float,
        records: np.ndarray,
        rules: Rules,
    ) -> list[Check]:
        """An id's partners are its cells. Only rises count."""
        rules, count = rules._replace(noise_floor=1.0), float(seen.nnz)
        expected = count * forecast / seen.total if seen.total else 0.0

        def judge(mode: int, level: float) -> Check:
            (rows, sums), totals = ids[mode], (0.0, max(level, expected), min(count, expected))
            return self._judge(mode, "partners", rows, sums[CELLS], records, totals, rules)

        checks = [judge(mode, count) for mode in range(self._modes)]
        if swell := max(check.tally.marked for check in checks):
            checks = [judge(mode, count - swell) for mode in range(self._modes)]
        return checks

    def _judge_cells(
        self,
        seen: WindowSummary,
        checks: list[Check],
        totals: tuple[float, float, float],
        records: np.ndarray,
        rules: Rules,
    ) -> tuple[Check, np.ndarray]:
        entries, number = seen.cells, len(records) - 1
        coords = np.empty((entries.nnz, self._modes), np.int64)
        # The share that a cell would have if its ids met at random, and their least evidence.
        random, evidence = np.ones(entries.nnz), np.full(entries.nnz, np.inf)
        for n, check in enumerate(checks[: self._modes]):
            _gather(entries.cells, n, check.rows, check.verdict[SHARE], coords, random, evidence)
        keys, table = cell_memory.remembered(self._state, self._modes)
        rows, amounts = cell_memory.find(keys, coords), np.abs(entries.values, dtype=np.float64)
        modelled = random if seen.modelled is None else seen.modelled
        # A large window's cells are remembered only when they stand out.
        least = np.maximum(modelled, random) if seen.nnz > MOST_CELLS else _NONE
        verdict, tally = profiles.judge(
            table, 0, rows, amounts, least, records[number], self._calibrations()[0], totals, rules
        )
        if seen.nnz > MOST_CELLS:
            tally = tally._replace(tests=max(tally.tests, seen.nnz))
        clump = rules.noise_floor or seen.total / max(seen.nnz, 1) or 1.0
        evidence *= rules.weight * records[0, MASS] / clump
        tests = seen.nnz if seen.nnz > MOST_CELLS else 0
        pairs = _pair_scores(verdict[SHARE], modelled, random, evidence, tests, rules.checks)
        return Check(None, "amount", number, coords, amounts, verdict, tally), pairs

    def _judge_values(self, seen: WindowSummary, records: np.ndarray, rules: Rules) -> list[Check]:
        """Each value, and each id's values together, against the model's."""
        if seen.residuals is None or seen.modelled is None:
            return []
        centre, spread, sums = seen.residuals
        values, expected = seen.cells.values.astype(np.float64), seen.modelled + centre
        found: list[tuple[Any, ...]] = [
            (None, seen.cells.coords()[:, :-1], values, expected, (values - expected) / spread)
        ]
        for mode in range(self._modes if self._has_cells else 0):
            counts = np.maximum(seen.sums[mode][:, CELLS], 1)
            means, offsets = seen.sums[mode][:, -1] / counts, sums[mode][:, 1] / np.sqrt(counts)
            found.insert(
                -1, (mode, seen.cells.rows[mode], means, sums[mode][:, 0] / counts, offsets)
            )
        checks = []
        for mode, rows, observed, usual, spreads in found:
            number = len(records) - 1 if mode is None else self._modes + mode
            verdict = np.zeros((4, len(rows)))
            verdict[SHARE], verdict[DEVIANCE] = usual, rules.weight * spreads * np.abs(spreads) / 2
            tests = 1.0 + (seen.nnz if mode is None else len(rows))
            most = np.abs(verdict[DEVIANCE]).max(keepdims=True)
            score = scores_of(most, tests * rules.checks, self._calibrations()[1]).item()
            tally = Tally(score, most.item(), tests, 0.0, 0.0)
            checks.append(Check(mode, "value", number, rows, observed, verdict, tally))
        return checks


@kernel
def _with_watched(
    touched: np.ndarray, sums: np.ndarray, watched: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The touched rows and then the other watched ones, with their amounts and cells (2, rows)."""
    rows, count = np.empty(len(touched) + len(watched), np.int64), len(touched)
    for i in range(count):
        rows[i] = touched[i]
    for row in watched:
        place = np.searchsorted(touched, row)
        if place == len(touched) or touched[place] != row:
            rows[count] = row
            count += 1
    padded = np.zeros((2, count))
    for i in range(len(touched)):
        padded[AMOUNTS, i], padded[CELLS, i] = sums[i, AMOUNTS], sums[i, CELLS]
    return rows[:count], padded


@kernel
def _heaviest(table: np.ndarray, rows: np.ndarray, rules: Rules) -> np.ndarray:
    amounts, found, count = np.zeros(_WATCHED + 1), np.zeros(_WATCHED + 1, np.int64), 0
    for row in rows:
        amount, place = float(table[row, profiles.AMOUNT]), count
        if amount > amounts[_WATCHED - 1]:
            amount *= profiles.fading(table[row], rules)
            while place and amount > amounts[place - 1]:
                amounts[place], found[place] = amounts[place - 1], found[place - 1]
                place -= 1
            amounts[place], found[place], count = amount, row, min(count + 1, _WATCHED)
    return found[:count]


@kernel
def _gather(
    cells: np.ndarray,
    mode: int,
    rows: np.ndarray,
    shares: np.ndarray,
    coords: np.ndarray,
    products: np.ndarray,
    least: np.ndarray,
) -> None:
    for i in range(len(cells)):
        share, coords[i, mode] = shares[cells[i, mode]], rows[cells[i, mode]]
        products[i] *= share
        least[i] = min(least[i], share)


@kernel
def _pair_scores(
    shares: np.ndarray,
    modelled: np.ndarray,
    random: np.ndarray,
    evidence: np.ndarray,
    tests: int,
    checks: float,
) -> np.ndarray:
    """For new cells: how much less the model expects them than chance would.

    An id with `evidence` events may still do something new once in as many.
    """
    scores, new = np.zeros(len(shares)), 0
    for share in shares:
        new += share == 0
    for i, share in enumerate(shares):
        if share == 0 and random[i] > 0:
            lift = max(modelled[i], 0.0) / random[i] + 1 / (1 + evidence[i])
            if lift < 1:
                scores[i] = as_score(math.log((1 - lift) / lift / max(tests, new)), checks)
    return scores
