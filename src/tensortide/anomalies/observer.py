"""Taking an observation of a window, with the model as it is before it learns that window."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from tensortide.anomalies import cell_memory, layout, observation
from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.judging import TOLERANCE
from tensortide.anomalies.observation import MOST_CELLS, WindowSummary
from tensortide.backends.batch import Batch
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.core.id_spelling import respell
from tensortide.core.losses import LOSSES
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.state.id_rows import Turnover, changed_rows, rows_for_new, turnover
from tensortide.state.schema.anomalies import ANOMALY_SETTINGS, SCORES, WATCHED
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.model import SETTINGS
from tensortide.tensor.entry_functions import BySlice

# The model's usual time row is the mean of so many.
_TIME_ROWS = 16


def muted_ids(settings: AnomaliesConfig) -> dict[str, set[str]]:
    """By mode, spelt as the ids of events are."""
    return {mode: {respell(str(i)) for i in ids} for mode, ids in settings.mute.items() if ids}


class Observer:
    """Changes nothing. It reads the factors afresh, since a solver may rescale its components."""

    def __init__(self, state: State, baselines: UsualTraffic) -> None:
        self._state, self._baselines, self._settings = state, baselines, SETTINGS.get(state)
        self._is_linear = LOSSES[self._settings.loss].link == "identity"
        mute = muted_ids(ANOMALY_SETTINGS.get(state, AnomaliesConfig()))
        self._muted_ids = {n: mute[m] for n, m in enumerate(EVENTS.get(state).modes) if m in mute}
        self._muted_rows: dict[int, list[int]] = {n: [] for n in self._muted_ids}
        self._searched = dict.fromkeys(self._muted_ids, (Turnover(), 0))

    def muted(self, batch: Batch, new_ids: Sequence[Sequence[str]]) -> list[BySlice]:
        """The slices of muted ids. `new_ids` are those that the state has yet to add."""
        found = []
        for mode, names in self._muted_ids.items():
            state, known = self._state, self._state.ids[mode]
            changed = changed_rows(state, mode, *self._searched[mode]).tolist()
            rows = [row for row in {*self._muted_rows[mode], *changed} if known[row] in names]
            self._muted_rows[mode], self._searched[mode] = rows, (turnover(state, mode), len(known))
            coming = rows_for_new(state, mode, len(new_ids[mode])).tolist()
            new = [row for row, name in zip(coming, new_ids[mode], strict=True) if name in names]
            found.append(BySlice(mode, np.isin(batch.rows[mode], rows + new)))
        return found

    def observe(
        self,
        batch: Batch,
        left_out: list[BySlice],
        sums: list[np.ndarray] | None = None,
        every_cell: bool = False,
    ) -> WindowSummary:
        """Of the one time slice that is not left out. `sums` are its `slice_sums`, if at hand."""
        rated, loss = self._baselines.rated, self._settings.loss
        sums = sums or observation.slice_sums(batch, left_out, rated)
        total, count, value_sum = map(sum, sums[-1].T.tolist())
        scores, rows, residuals = SCORES.find(self._state), [], None
        has_model = bool(count and scores and len(scores.data))
        if rated and has_model:
            rows = self._id_rows(batch.rows[:-1])
            rows.append(self._usual_time_row()[0][None].repeat(len(batch.rows[-1]), axis=0))
            least = max(self._baselines.usual_spread, 1e-30)
            residuals = observation.residuals_of(batch, left_out, rows, loss, least)
        if every_cell or batch.nnz <= MOST_CELLS:
            cells = observation.all_cells(batch, left_out)
        elif residuals:
            cells = observation.furthest_cells(batch, left_out, rows, loss, residuals.centre)
        else:
            shares = self._baselines.usual_shares(batch.rows[:-1])
            cells = observation.heaviest_cells(batch, left_out, shares, total)
        coords, modelled, lifts = np.empty((cells.nnz, len(sums) - 1), np.int64), None, None
        for mode, touched in enumerate(cells.rows[:-1]):
            coords[:, mode] = touched.take(cells.cells[:, mode])
        if residuals:
            modelled = observation.modelled_values(cells, rows, loss)
            least = TOLERANCE**2 * float(np.abs(modelled).max())
            residuals = residuals._replace(spread=max(residuals.spread, least))
        elif has_model and self._baselines.has_cells:
            modelled, lifts = self._model_of_pairs(coords, count > MOST_CELLS)
        mean = value_sum / count if count else np.nan
        return WindowSummary(
            sums[:-1], total, int(count), mean, cells, coords, modelled, lifts, residuals
        )

    def _model_of_pairs(
        self, coords: np.ndarray, is_large: bool
    ) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
        """The shares and lifts of all cells, or of the new pairs of known ids, if there are any."""
        if is_large:
            wanted = np.arange(len(coords))
        else:
            keys, profiles = cell_memory.remembered(self._state, coords.shape[1])
            known = np.array([*map(len, self._state.ids)])
            wanted = cell_memory.new_pairs(keys, profiles, coords, known)
            if not len(wanted):
                return None, None
        time_row, total = self._usual_time_row()
        shares, lifts = np.full((2, len(coords)), np.nan)
        neighbours = self._neighbours(coords, time_row)
        for start in range(0, len(wanted), MOST_CELLS):
            piece = wanted[start : start + MOST_CELLS]
            rows = np.array(self._id_rows(coords[piece].T.copy()), np.float64)
            if neighbours:
                spread, usual = neighbours
                lifts[piece] = np.multiply.reduce(_mixes(rows, time_row) @ spread) @ usual
            if is_large or not neighbours:
                sums = np.multiply.reduce(rows) @ time_row
                expected = observation.finite_expected(self._settings.loss, sums)
                shares[piece] = np.maximum(expected / total, 0)
        return shares, lifts

    def _neighbours(
        self, coords: np.ndarray, time_row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """A matrix that spreads an id's mix of components over those that go with them, in units
        of the usual mix; and that mix. None unless the model is a sum of non-negative parts.

        A community takes several components, of which an id has only a few. Which go together is
        read from the heaviest ids and from the window's.
        """
        if not self._is_linear:
            return None
        ids = []
        for mode, own in enumerate(coords[:: 1 + len(coords) // MOST_CELLS].T):
            watched = WATCHED.at(mode=mode).find(self._state)
            ids.append(own.copy() if watched is None else np.append(own, watched[watched >= 0]))
        rows = np.concatenate(self._id_rows(ids), dtype=np.float64)
        if not min(rows.min(), time_row.min()) >= 0:
            return None
        mixes = _mixes(rows, time_row)
        sums = np.add.reduce(mixes)
        return mixes.T @ mixes / sums[:, None] * (len(mixes) / sums), sums / len(mixes)

    @cached_property
    def _factors(self) -> list[LazyFactor]:
        state, rank, dtype = self._state, self._settings.rank, self._settings.dtype
        return [LazyFactor(state, mode, rank, dtype) for mode in range(len(state.ids) + 1)]

    def _id_rows(self, wanted: Iterable[np.ndarray]) -> list[np.ndarray]:
        rows = []
        for factor, touched in zip(self._factors, wanted, strict=False):
            rows.append(read := factor.read(touched))
            if factor.fallback is not None:
                read[~read.any(axis=1), : factor.rank] = factor.fallback
        return rows

    def _usual_time_row(self) -> tuple[np.ndarray, float]:
        """With its total. Ratings are held to the last few windows, and pairs to many."""
        scores = SCORES.get(self._state)
        held = len(scores.data)
        reach = min(held, layout.LULL if self._baselines.rated else int(self._baselines.half_life))
        # An odd stride keeps clear of the stream's cycles.
        places = np.arange(held - 1, held - 1 - reach, -(reach // _TIME_ROWS | 1))
        calm = places[scores.data[places, layout.SCORE] < layout.ALERT_SCORE]
        places = calm if len(calm) else places
        row = np.add.reduce(self._factors[-1].read(places + scores.first)) / len(places)
        return row, sum(scores.data[places, layout.TOTAL].tolist()) / len(places) or 1.0


def _mixes(rows: np.ndarray, time_row: np.ndarray) -> np.ndarray:
    """The share of each id's events that each component has."""
    parts = rows * time_row + 1e-100
    return parts / np.add.reduce(parts, axis=-1, keepdims=True)
