"""Taking an observation of a window, with the model as it is before it learns that window."""

from collections.abc import Sequence

import numpy as np

from tensortide.anomalies import layout, observation
from tensortide.anomalies.baselines import UsualTraffic
from tensortide.anomalies.observation import MOST_CELLS, WindowSummary
from tensortide.anomalies.profiles import TOLERANCE
from tensortide.backends.batch import Batch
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
        self._factors: list[LazyFactor] = []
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
        total, count, value_sum = sums[-1].sum(axis=0).tolist()
        mean = value_sum / count if count else np.nan
        rows, unit = self._usual_rows(batch) if count else ([], 1.0)
        residuals = None
        if rated and rows:
            least = max(self._baselines.usual_spread, 1e-30)
            residuals = observation.residuals_of(batch, left_out, rows, loss, least)
        if every_cell or batch.nnz <= MOST_CELLS:
            cells = observation.all_cells(batch, left_out)
        elif residuals:
            cells = observation.furthest_cells(batch, left_out, rows, loss, residuals.centre)
        else:
            shares = self._baselines.usual_shares(batch.rows[:-1])
            cells = observation.heaviest_cells(batch, left_out, shares, total)
        modelled = observation.modelled_values(cells, rows, loss) / unit if rows else None
        if residuals and modelled is not None:
            least = TOLERANCE**2 * float(np.abs(modelled).max())
            residuals = residuals._replace(spread=max(residuals.spread, least))
        return WindowSummary(sums[:-1], total, int(count), mean, cells, modelled, residuals)

    def _usual_rows(self, batch: Batch) -> tuple[list[np.ndarray], float]:
        """Factor rows for the batch's slices with a usual time row, and that row's total.

        Ratings are held to the last few windows, and pairs to a spread of windows. There are no
        rows before the first window, or where the model has nothing to add.
        """
        state, settings, rated = self._state, self._settings, self._baselines.rated
        scores = SCORES.find(state)
        if scores is None or not len(scores.data) or not (rated or len(state.ids) > 1):
            return [], 1.0
        held = len(scores.data)
        reach = min(held, layout.LULL if rated else int(self._baselines.half_life))
        # An odd stride keeps clear of the stream's cycles.
        places = np.arange(held - 1, held - 1 - reach, -(reach // _TIME_ROWS | 1))
        calm = places[scores.data[places, layout.SCORE] < layout.ALERT_SCORE]
        places = calm if len(calm) else places
        if not self._factors:
            order = len(batch.rows)
            self._factors = [LazyFactor(state, n, settings.rank, batch.dtype) for n in range(order)]
        rows = []
        for factor, touched in zip(self._factors[:-1], batch.rows, strict=False):
            rows.append(read := factor.read(touched))
            if factor.fallback is not None:
                read[~read.any(axis=1), : factor.rank] = factor.fallback
        time_row = self._factors[-1].read(places + scores.first).sum(axis=0) / len(places)
        rows.append(time_row[None].repeat(len(batch.rows[-1]), axis=0))
        total = scores.data[places, layout.TOTAL].sum() / len(places)
        return rows, 1.0 if rated else float(total) or 1.0
