"""Checking a window's ids and cells against what is usual for them, and learning that."""

import math
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tensortide.anomalies import cell_memory, profiles
from tensortide.anomalies.assessment import Assessment
from tensortide.anomalies.layout import FLAG_SCORE
from tensortide.anomalies.observation import CELLS, VALUES, WindowSummary
from tensortide.anomalies.profiles import (
    CEILING,
    DEVIANCE,
    LARGEST,
    MARKED,
    MASS,
    OBSERVED,
    SCORE,
    SHARE,
    TESTS,
    Levels,
    Rules,
)
from tensortide.anomalies.surprise import CALIBRATION_FIELDS, calibrated, score_of
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.core.calendar import DAY
from tensortide.core.losses import LOSSES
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

_NO_ROWS = np.empty(0, np.int64)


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
        modes = self._modes
        self.checks = 1.0 + self.rated + (2 * modes + 2 if modes > 1 else 1)
        """How many a window is put through, those of its total included."""
        self.has_cells = modes > 1 and not self.rated
        """Whether cells, and the ids' partners, have profiles."""
        self._of_ids = [(n, (1 + self.has_cells) * modes, modes) for n in range(modes)]
        self._of_cells = 2 * modes, 2 * modes + 1, 1
        self._profiles = [ID_PROFILES.at(mode=n) for n in range(modes)]
        self._watched = [WATCHED.at(mode=n) for n in range(modes)]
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

    def accepts_total(self, position: int, course: Course) -> bool:
        """Whether a flagged total at `position` has lasted long enough to become usual."""
        since = position if course.held_since is None else course.held_since
        return position - since + 1 >= self.accepted_run(position, course)

    def assess(
        self, seen: WindowSummary, position: int, forecast: float, course: Course, with_falls: bool
    ) -> Assessment:
        """A window before the newest counts the less the older it is."""
        now = max(position, course.newest)
        records = self._records() * 0.5 ** ((now - course.newest) / self.half_life)
        run = self.accepted_run(position, course) if position > course.newest else math.inf
        weight = max(0.5 ** ((now - position) / self.half_life), 1e-6)
        rules = Rules(float(now), self.half_life, float(run), self.noise_floor, self.checks, weight)
        found = self._recall(seen, records, rules)
        if self.rated:
            self._judge_values(found)
        elif seen.modelled is not None or (self.has_cells and seen.is_large):
            self._judge_pairs(found)
        self.judge(found, forecast, with_falls)
        return found

    def judge(self, found: Assessment, forecast: float, with_falls: bool) -> None:
        """Also to judge it again, by another forecast."""
        total, count, modes = found.observation.total, float(found.observation.nnz), self._modes
        forecast = forecast if forecast > 0 else total
        usual_count = count * forecast / total if total else 0.0

        def judge_by(level: float, cells: float) -> None:
            low, high = min(level, forecast) * with_falls, max(level, forecast)
            # An id's partners are its cells. Of those, and of cells, only rises count.
            of_partners = 0.0, max(cells, usual_count), min(count, usual_count)
            found.level = level
            self._judge(found, (low, high, forecast), of_partners, (0.0, high, forecast))

        # A flood swells the total, so the others are judged again by the total without it.
        judge_by(total, count)
        marked = found.tallies[:-1, MARKED].tolist()
        if any(marked):
            levels = [max(total - excess, 1e-3 * forecast) for excess in marked[:modes]]
            level = min(levels, key=lambda level: abs(level - forecast)) or total
            judge_by(level, count - max(marked[modes:]))

    def against_forecast(self, found: Assessment, forecast: float) -> Assessment:
        """With no allowance for the window's own total, to explain that total."""
        again = replace(found, findings=found.findings.copy(), tallies=found.tallies.copy())
        again.level, levels = forecast, (forecast, forecast, forecast)
        # The partners are not judged again.
        self._judge(again, levels, (0.0, 0.0, 0.0), levels)
        second = slice(self._modes, 2 * self._modes)
        again.tallies[second] = found.tallies[second]
        if found.rated:
            again.findings[DEVIANCE, found.bounds[self._modes] :] = 0
        return again

    def usual_cells(self, found: Assessment, ids: list[tuple[int, int]]) -> Assessment | None:
        """Of the remembered cells of some ids, by mode and row, whether the window has them or not.

        Its observation has their coordinates.
        """
        seen = found.observation
        if not self.has_cells or seen.is_large:
            return None
        keys, table = cell_memory.remembered(self._state, self._modes)
        is_theirs = np.zeros(len(keys), bool)
        for mode, row in ids:
            is_theirs |= keys[:, mode] == row
        rows, observed, own = is_theirs.nonzero()[0], np.zeros((len(keys) + 1, 1)), found.bounds[-2]
        observed[found.rows[own:], 0] = found.findings[OBSERVED, own:]
        sizes = [0] * 2 * self._modes + [len(rows)]
        usual = self._blank(seen._replace(coords=keys[rows]), found.records, found.rules, sizes)
        self._recall_table(usual, table, self._of_cells, rows, observed[rows], _NO_ROWS)
        usual.level, levels = found.level, (found.level, found.level, found.level)
        self._judge(usual, levels, levels, levels)
        return usual

    def learn(self, found: Assessment) -> None:
        """The state must have the window's ids. It takes over the assessment's records."""
        state, seen, rules, modes = self._state, found.observation, found.rules, self._modes
        if not seen.total:
            return
        records, bounds, tallies = found.records, found.bounds.tolist(), found.tallies.tolist()
        if records.item(0, MASS) and rules.weight > 0.5:
            calibrations = found.calibrations.tolist()
            for kind, own in enumerate([tallies[: found.profiled], tallies[found.profiled :]]):
                if own and (not kind or seen.residuals):
                    best = list(map(max, *own)) if len(own) > 1 else own[0]
                    is_flagged = best[SCORE] >= FLAG_SCORE
                    calibrations[kind] = calibrated(calibrations[kind], best[LARGEST], is_flagged)
            CALIBRATIONS.set(state, np.array(calibrations))
        shared = records, rules, found.bounds, found.rows, found.findings
        for mode, checks in enumerate(self._of_ids):
            table = self._profiles[mode].open(state, 2 * profiles.FIELDS, np.float32)
            table.grow(len(state.ids[mode]))
            rows = found.rows[bounds[mode] : bounds[mode + 1]]
            totals = found.level, max(seen.nnz - tallies[modes + mode][MARKED], 1.0)
            written = np.empty(len(rows), np.int64)
            table.mark(written[: profiles.learn(table.data, checks, totals, *shared, written)])
            self._watched[mode].set(state, profiles.heaviest(table.data, rows, rules))
        if self.has_cells:
            rows, cells = found.rows[bounds[-2] :], found.findings[:, bounds[-2] :]
            if seen.is_large:
                # Most of its cells never come again, and each would cost a write.
                cells[OBSERVED, (rows < 0) & (cells[DEVIANCE] < 1)] = 0
            cell_memory.remember(state, seen.coords, cells[OBSERVED] > 0, rows, rules)
            table, written = CELL_PROFILES.get(state), np.empty(len(rows), np.int64)
            count = profiles.learn(table.data, self._of_cells, totals, *shared, written)
            table.mark(written[:count])
        if seen.residuals:
            records[-1, :2] += seen.residuals.spread, 1
        CHECK_RECORDS.set(state, records)

    def _records(self) -> np.ndarray:
        records = CHECK_RECORDS.find(self._state)
        shape = 2 * self._modes + 1, profiles.RECORD_FIELDS
        return np.zeros(shape) if records is None else records

    def _table(self, mode: int) -> np.ndarray:
        table = self._profiles[mode].find(self._state)
        return self._no_profiles if table is None else table.data

    def _blank(
        self, seen: WindowSummary, records: np.ndarray, rules: Rules, sizes: list[int]
    ) -> Assessment:
        bounds, calibrations = [0, *accumulate(sizes)], CALIBRATIONS.find(self._state)
        return Assessment(
            seen,
            rules,
            self.rated,
            records,
            np.zeros((2, CALIBRATION_FIELDS)) if calibrations is None else calibrations,
            np.array(bounds),
            np.empty(bounds[-1], np.int64),
            np.zeros((profiles.FINDINGS, bounds[-1])),
            np.zeros((len(sizes), profiles.TALLY_FIELDS)),
        )

    def _recall(self, seen: WindowSummary, records: np.ndarray, rules: Rules) -> Assessment:
        state, touched, modes = self._state, seen.cells.rows, self._modes
        watched = [_NO_ROWS if (rows := key.find(state)) is None else rows for key in self._watched]
        sizes = [len(touched[mode]) + len(rows) for mode, rows in enumerate(watched)]
        has_more = self.has_cells or seen.residuals is not None
        sizes += sizes if has_more and modes > 1 else [0] * modes
        found = self._blank(seen, records, rules, [*sizes, seen.cells.nnz * has_more])
        for mode, checks in enumerate(self._of_ids):
            table = self._table(mode)
            self._recall_table(found, table, checks, touched[mode], seen.sums[mode], watched[mode])
        if self.has_cells:
            keys, table = cell_memory.remembered(state, modes)
            rows, amounts = (
                cell_memory.find(keys, seen.coords),
                np.abs(seen.cells.values, dtype="d"),
            )
            self._recall_table(found, table, self._of_cells, rows, amounts[:, None], _NO_ROWS)
        return found

    @staticmethod
    def _recall_table(
        found: Assessment, table: np.ndarray, checks: tuple[int, int, int], *window: np.ndarray
    ) -> None:
        touched, amounts, watched = window
        shared = found.records, found.rules, found.bounds, found.rows, found.findings
        profiles.recall(table, checks, touched, amounts, watched, *shared)

    def _judge(self, found: Assessment, amounts: Levels, partners: Levels, cells: Levels) -> None:
        profiles.judge(
            found.findings,
            found.bounds[: found.profiled + 1],
            self._modes,
            (amounts, partners, cells),
            found.records,
            found.calibrations[0],
            found.rules,
            found.tallies,
        )

    def _judge_pairs(self, found: Assessment) -> None:
        """For new cells: how much less the model expects them than chance would."""
        seen, findings, own = found.observation, found.findings, found.bounds.item(-2)
        shares = findings[SHARE].take(seen.cells.cells[:, :-1] + found.bounds[: self._modes])
        random, is_new = np.multiply.reduce(shares, 1), findings[SHARE, own:] == 0
        modelled, is_large = random if seen.modelled is None else seen.modelled, seen.is_large
        if is_large:
            # A large window's cells are remembered only when they stand out.
            np.fmax(findings[CEILING, own:], np.fmax(modelled, random), out=findings[CEILING, own:])
            found.tallies[-1, TESTS] = seen.nnz
        if not len(new := (is_new & (modelled < random)).nonzero()[0]):
            return
        clump = self.noise_floor or seen.total / seen.nnz or 1.0
        events = found.rules.weight * found.records.item(0, MASS) / clump
        # An id with so many events may still do something new once in as many.
        lifts = modelled[new] / random[new] + 1 / (1 + events * np.minimum.reduce(shares[new], 1))
        found.pairs = np.zeros((2, len(random)))
        chances = np.minimum(lifts, 1.0)
        tests = self.checks * (seen.nnz if is_large else np.count_nonzero(is_new))
        found.pairs[0, new] = np.log10(1 + (1 - chances) / (chances * tests))
        # Ids that chance would often have brought together have avoided each other.
        avoided = 1 + (0 if is_large else events) * random[new]
        found.pairs[1, new] = np.minimum(np.log10(avoided / chances), FLAG_SCORE)

    def _judge_values(self, found: Assessment) -> None:
        """Each value, and each id's values together, against the model's."""
        seen, rules, modes = found.observation, found.rules, self._modes
        if seen.residuals is None or seen.modelled is None:
            return
        centre, spread, sums = seen.residuals
        values, expected = seen.cells.values, seen.modelled + centre
        checks = {2 * modes: (values, expected, (values - expected) / spread, seen.nnz)}
        for mode in range(modes if modes > 1 else 0):
            counts, (usual, offsets) = np.maximum(seen.sums[mode][:, CELLS], 1), sums[mode].T
            means = seen.sums[mode][:, VALUES] / counts
            checks[modes + mode] = means, usual / counts, offsets / np.sqrt(counts), len(counts)
        for check, (observed, usual, spreads, tests) in checks.items():
            own = found.findings[:, found.bounds[check] :][:, : len(observed)]
            own[OBSERVED], own[SHARE] = observed, usual
            own[DEVIANCE] = rules.weight / 2 * spreads * np.abs(spreads)
            largest, tally = np.abs(own[DEVIANCE]).max().item(), found.tallies[check]
            tally[SCORE] = score_of(largest, (1 + tests) * rules.checks, found.calibrations[1])
            tally[LARGEST], tally[TESTS] = largest, 1 + tests
