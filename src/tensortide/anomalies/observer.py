"""Taking an observation of a window, with the model as it is before it learns that window."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from tensortide.anomalies import cell_memory, layout, observation
from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.judging import TOLERANCE
from tensortide.anomalies.observation import MOST_CELLS, WindowSummary
from tensortide.backends.batch import Batch
from tensortide.core.losses import LOSSES
from tensortide.solvers.lazy_factor import LazyFactor
from tensortide.state import State
from tensortide.state.id_rows import Turnover, changed_rows, rows_for_new, turnover
from tensortide.state.schema.anomalies import ANOMALY_SETTINGS, SCORES
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.model import SETTINGS
from tensortide.tensor.entry_functions import BySlice

# The model's usual time row is the mean of so many.
_TIME_ROWS = 16


class Observer:
    """Changes nothing. It reads the factors afresh, since a solver may rescale its components."""

    def __init__(self, state: State, baselines: UsualTraffic) -> None:
        self._state, self._baselines, self._settings = state, baselines, SETTINGS.get(state)
        self._is_linear = LOSSES[self._settings.loss].link == "identity"
        mute = ANOMALY_SETTINGS.get(state).mute if ANOMALY_SETTINGS.exists(state) else {}
        self._muted_ids = {
            n: set(map(str, mute[mode]))
            for n, mode in enumerate(EVENTS.get(state).modes)
            if mute.get(mode)
        }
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
        wanted: np.ndarray | slice = slice(None)
        if not is_large:
            keys, profiles = cell_memory.remembered(self._state, coords.shape[1])
            known = np.array([*map(len, self._state.ids)])
            wanted = cell_memory.new_pairs(keys, profiles, coords, known)
            if not len(wanted):
                return None, None
        time_row, total = self._usual_time_row()
        rows = np.array(self._id_rows(coords.T.copy()), np.float64)
        shares, lifts = np.full((2, len(coords)), np.nan)
        has_mixes = self._is_linear and min(rows.min(), time_row.min()) >= 0
        if has_mixes:
            lifts[wanted] = _lifts(rows, time_row, wanted)
        if is_large or not has_mixes:
            sums = np.multiply.reduce(rows[:, wanted]) @ time_row
            expected = observation.finite_expected(self._settings.loss, sums)
            shares[wanted] = np.maximum(expected / total, 0)
        return shares, lifts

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


def _lifts(rows: np.ndarray, time_row: np.ndarray, wanted: np.ndarray | slice) -> np.ndarray:
    """From non-negative `rows` (modes, cells, rank), `WindowSummary.lifts` of the wanted cells.

    A community takes several components, of which an id has only a few. So each id's mix of them
    is first spread over those that go together with its own, among the window's ids.
    """
    mixes = rows * time_row + 1e-100
    mixes /= np.add.reduce(mixes, axis=2, keepdims=True)
    flat = mixes.reshape(-1, len(time_row))
    sums = np.add.reduce(flat)
    spread = mixes[:, wanted] @ (flat.T @ flat / sums[:, None] * (len(flat) / sums))
    return np.multiply.reduce(spread) @ sums / len(flat)
