"""Checking a window's ids and cells against what is usual for them, and learning that."""

import math
from itertools import accumulate

import numpy as np

from tensortide.anomalies import cell_memory, judging, profiles
from tensortide.anomalies.assessment import Assessment
from tensortide.anomalies.judging import LARGEST, MARKED, SCORE, TESTS
from tensortide.anomalies.observation import CELLS, VALUES, WindowSummary
from tensortide.anomalies.profiles import DEVIANCE, EVIDENCE, MASS, OBSERVED, SHARE, Rules
from tensortide.anomalies.surprise import score_of
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.core.calendar import DAY
from tensortide.core.losses import LOSSES
from tensortide.state import State
from tensortide.state.keys import TableKey
from tensortide.state.schema.anomalies import (
    ANOMALY_SETTINGS,
    CALIBRATIONS,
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
_NO_PROFILES = np.zeros((0, 2 * profiles.FIELDS), np.float32)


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
        self._of_ids = [
            (
                ID_PROFILES.at(mode=n),
                WATCHED.at(mode=n),
                (n, (1 + self.has_cells) * modes, modes),
            )
            for n in range(modes)
        ]
        self._of_cells = 2 * modes, 2 * modes + 1, 1

    @property
    def usual_spread(self) -> float:
        """Of ratings around the model's."""
        spreads, windows = self._records()[-1, :2].tolist()
        return spreads / windows if windows else 0.0

    def usual_shares(self, rows: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        """Of each mode's `rows`, among those. One without a profile has the least of the rest."""
        shares = []
        for mode, touched in enumerate(rows):
            table = self._table(self._of_ids[mode][0])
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
        if since - 1 == course.muted:
            return True
        return position - since + 1 >= self.accepted_run(position, course)

    def assess(
        self, seen: WindowSummary, position: int, forecast: float, course: Course, with_falls: bool
    ) -> Assessment:
        """A window before the newest counts the less the older it is."""
        now = max(position, course.newest)
        run = self.accepted_run(position, course) if position > course.newest else math.inf
        excused = 0 if course.muted is None or run == math.inf else position - course.muted
        weight = max(0.5 ** ((now - position) / self.half_life), 1e-6)
        times = float(now), now - course.first + 1.0, self.half_life, float(run), float(excused)
        rules = Rules(*times, self.noise_floor, self.checks, weight)
        records = profiles.faded(self._records(), float(now - course.newest), rules)
        found = self._recall(seen, records, rules)
        if self.rated:
            self._judge_values(found)
        elif seen.modelled is not None or (self.has_cells and seen.is_large):
            self._judge_pairs(found)
        found.judge(forecast, with_falls)
        return found

    def event_scores(self, found: Assessment) -> np.ndarray:
        """For the events of each of the observation's cells."""
        scores = found.cell_scores(found.scores())
        if found.pairs is not None:
            np.maximum(scores, found.pairs.max(axis=0), out=scores)
        # Of a large window's cells, too few are remembered to tell what they have had.
        if self.has_cells and not found.observation.is_large:
            table = cell_memory.remembered(self._state, self._modes)[1]
            shared = found.records, found.rules, found.bounds, found.rows, found.findings
            judging.raise_lasting_cells(table, *shared, found.level, scores)
        return scores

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
        shared = usual.records, usual.rules, usual.bounds, usual.rows, usual.findings
        profiles.recall(table, self._of_cells, rows, observed[rows], _NO_ROWS, *shared)
        usual.judge(found.level, True, by_forecast=True)
        return usual

    def learn(self, found: Assessment) -> None:
        """The state must have the window's ids. It takes over the assessment's records."""
        state, seen, rules, modes = self._state, found.observation, found.rules, self._modes
        if not seen.total:
            return
        records, bounds, rows, tallies = found.records, found.bounds, found.rows, found.tallies
        if records.item(0, MASS) and rules.weight > 0.5:
            has_values = seen.residuals is not None
            calibrations = judging.calibrated(
                found.calibrations, tallies, found.profiled, has_values
            )
            CALIBRATIONS.set(state, calibrations)
        shared = records, rules, bounds, rows, found.findings
        for mode, (key, watched, checks) in enumerate(self._of_ids):
            table = key.open(state, _NO_PROFILES.shape[1], np.float32)
            table.grow(len(state.ids[mode]))
            usual_cells = max(seen.nnz - tallies.item(modes + mode, MARKED), 1.0)
            table.mark(profiles.learn(table.data, checks, found.level, usual_cells, *shared))
            watched.set(state, profiles.heaviest(table.data, mode, rules, bounds, rows))
        if self.has_cells:
            own = bounds.item(-2)
            if seen.is_large:
                # Most of its cells never come again, and each would cost a write.
                cells = found.findings[:, own:]
                cells[OBSERVED, (rows[own:] < 0) & (cells[DEVIANCE] < 1)] = 0
            amounts = found.findings[OBSERVED, own:]
            table = cell_memory.remember(state, seen.coords, amounts, rows[own:], rules)
            table.mark(profiles.learn(table.data, self._of_cells, found.level, 0.0, *shared))
        if seen.residuals:
            records[-1, :2] += seen.residuals.spread, 1
        CHECK_RECORDS.set(state, records)

    def _records(self) -> np.ndarray:
        records = CHECK_RECORDS.find(self._state)
        shape = 2 * self._modes + 1, profiles.RECORD_FIELDS
        return np.zeros(shape) if records is None else records

    def _table(self, key: TableKey) -> np.ndarray:
        table = key.find(self._state)
        return _NO_PROFILES if table is None else table.data

    def _blank(
        self, seen: WindowSummary, records: np.ndarray, rules: Rules, sizes: list[int]
    ) -> Assessment:
        bounds, calibrations = [0, *accumulate(sizes)], CALIBRATIONS.find(self._state)
        return Assessment(
            seen,
            self._modes if self.rated else len(sizes),
            judging.UNCALIBRATED if calibrations is None else calibrations,
            np.zeros((len(sizes), judging.TALLY_FIELDS)),
            records,
            rules,
            np.array(bounds),
            np.empty(bounds[-1], np.int64),
            np.zeros((profiles.FINDINGS, bounds[-1])),
        )

    def _recall(self, seen: WindowSummary, records: np.ndarray, rules: Rules) -> Assessment:
        state, modes, sizes, calls = self._state, self._modes, [], []
        for (key, of_watched, checks), touched, sums in zip(
            self._of_ids, seen.cells.rows, seen.sums, strict=False
        ):
            watched = _NO_ROWS if (rows := of_watched.find(state)) is None else rows
            sizes.append(len(touched) + len(watched))
            calls.append((self._table(key), checks, touched, sums, watched))
        has_more = self.has_cells or seen.residuals is not None
        sizes += sizes if has_more and modes > 1 else [0] * modes
        sizes.append(len(seen.coords) * has_more)
        if self.has_cells:
            keys, table = cell_memory.remembered(state, modes)
            rows, amounts = cell_memory.find(keys, seen.coords), abs(seen.cells.values)
            calls.append((table, self._of_cells, rows, amounts.astype(float)[:, None], _NO_ROWS))
        found = self._blank(seen, records, rules, sizes)
        for call in calls:
            profiles.recall(*call, records, rules, found.bounds, found.rows, found.findings)
        return found

    def _judge_pairs(self, found: Assessment) -> None:
        seen, rules, cells = found.observation, found.rules, found.observation.cells.cells
        if seen.is_large:
            found.tallies[-1, TESTS] = seen.nnz
        clump = self.noise_floor or seen.total / seen.nnz or 1.0
        found.pairs, unknown = np.zeros((2, len(cells))), np.full(len(cells), np.nan)
        found.pair_score = judging.judge_pairs(
            found.findings,
            found.bounds,
            cells,
            unknown if seen.modelled is None else seen.modelled,
            unknown if seen.lifts is None else seen.lifts,
            rules.weight * found.records.item(0, MASS) / clump,
            seen.is_large,
            rules.checks,
            seen.nnz,
            found.pairs,
        )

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
            own[EVIDENCE] = rules.weight / 2 * spreads * np.abs(spreads)
            largest, tally = np.abs(own[EVIDENCE]).max().item(), found.tallies[check]
            tally[SCORE] = score_of(largest, (1 + tests) * rules.checks, found.calibrations[1])
            tally[LARGEST], tally[TESTS] = largest, 1 + tests
