"""Keeping what forecasts need of each batch: its totals, its heaviest cells and its noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.backends.summaries import sample
from tensortide.core.losses import Merge
from tensortide.forecast.cycles import cycles_of
from tensortide.forecast.outlook import history_of, places_of
from tensortide.kernels.threads import PIECE, in_pieces
from tensortide.kernels.tracking import read_tracked
from tensortide.state.decomposition import Decomposition
from tensortide.state.mode_parts import records_naming
from tensortide.state.schema.events import calendar_of
from tensortide.state.schema.forecast import (
    FIRST_CELL,
    HISTORY_VALUES,
    NOISE,
    TRACKED,
    TRACKS_ALL,
)
from tensortide.state.schema.model import BATCHES
from tensortide.state.table import Table
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import BySlice, entry_function

_MOST_TRACKED, _MOST_VALUES = 512, 2**21
# Every so many batches, heavy cells may replace light ones and the noise is sampled. The second
# number counts once a stream has had that many reviews.
_BATCHES_PER_REVIEW = 16, 128
_CELLS_PER_REVIEW = 64
_NOISE_KEPT = 1024
_USUAL_PLACES = 8
_ENTRIES_PER_JOB = 2**22
# A cell's mean includes its quiet windows, while a newcomer shows a busy one.
_NEWCOMER_DISCOUNT = 8
_ALWAYS = -(2**62)
_ONE_SLOT, _NONE = np.zeros(1, np.int64), np.empty(0)
_MERGE: dict[Merge, Callable] = {
    "sum": np.add,
    "largest": np.maximum,
    "latest": lambda _, later: later,
}


class Observation(NamedTuple):
    places: np.ndarray
    values: np.ndarray
    """A row of the history for each place."""
    tracked: np.ndarray
    tracks_all: bool
    sampled: Entries | None
    earlier_rows: list[np.ndarray] | None
    """Of the sample's cells in each mode, before the batch was learnt."""


class Recorder:
    """`observe` reads a batch and changes nothing, and `record` follows once it is learnt."""

    def __init__(self, model: Decomposition, order: int) -> None:
        self._model, self._state = Decomposition(model.state), model.state
        self._calendar = calendar_of(model.state)
        self._span = cycles_of(self._calendar).span
        self._capacity = min(_MOST_TRACKED, _MOST_VALUES // self._span)
        self._no_cells = np.empty((0, order), np.int64)
        self._history = history_of(self._model, self._calendar)
        self._zeros = model.settings.missing == "zero"

    def observe(self, batch: Batch) -> Observation:
        state, places = self._state, places_of(self._state, batch.rows[-1])
        slots = _ONE_SLOT
        if len(places) > 1:
            kept = places > places.max() - self._span
            slots, places = np.where(kept, kept.cumsum() - 1, -1), places[kept]
        tracked = self._no_cells if (stored := TRACKED.find(state)) is None else stored
        batches, tracks_all = BATCHES.get(state), TRACKS_ALL.get(state, True)
        often, seldom = _BATCHES_PER_REVIEW
        is_review = batches % (often if batches < often * seldom else seldom) == 0
        room = self._capacity - len(tracked)
        wanted = max(room + tracks_all, _CELLS_PER_REVIEW * is_review)
        arguments = BySlice(len(batch.rows) - 1, slots), len(places), self._zeros
        parts = batch.collect(_read, tracked, *arguments, wanted)
        if wanted and (heavy := [part[1:] for part in parts if len(part[1])]):
            all_cells, all_sizes = zip(*heavy, strict=True)
            cells, sizes = _heaviest(np.vstack(all_cells), np.concatenate(all_sizes), wanted)
            since = _ALWAYS if tracks_all else self._next_place(int(places.min()))
            tracks_all &= len(cells) <= room
            newcomers = np.column_stack([cells, np.full(len(cells), since)])
            tracked = np.vstack([tracked, newcomers[:room]])
            if is_review and not room and self._history.span:
                # The window that a cell was chosen for would flatter its mean.
                newcomers[:, -1] = self._next_place(int(places.min())) + 1
                tracked = self._replaced(tracked, newcomers, sizes)
            parts = batch.collect(_read, tracked, *arguments, 0)
        values = parts[0][0]
        for other, *_ in parts[1:]:
            values = self._merged(values, other)
        sampled = earlier_rows = None
        if is_review or not batches & (batches - 1):
            sampled = sample(batch, _CELLS_PER_REVIEW, batches)
            # Rows that have learnt a few given cells fit them far better than they will others.
            if not self._zeros and batches and self._model.factor(0).fallback is not None:
                earlier_rows = [self._model.rows(*pair) for pair in enumerate(sampled.coords().T)]
        return Observation(places, values, tracked, tracks_all, sampled, earlier_rows)

    def record(self, observation: Observation) -> None:
        state, (places, values, tracked, tracks_all, sampled, earlier_rows) = (
            self._state,
            observation,
        )
        if tracked is not TRACKED.find(state):
            TRACKED.set(state, tracked)
            self._widen(values.shape[1])
        if tracks_all != TRACKS_ALL.get(state, None):
            TRACKS_ALL.set(state, tracks_all)
        if BATCHES.get(state) == 1:
            # The model has started over, or has nothing to lose.
            NOISE.remove(state)
        history, span = self._history, self._history.span
        for slot, place in enumerate(places.tolist()):
            row = values[slot]
            if span and span.first <= place <= span.last:
                row = self._merged(history.read(np.array([place]))[0], row)
            history.write(place, row)
        if sampled is not None and len(sampled.values):
            predicted = self._predict(sampled, earlier_rows)
            pairs, earlier = np.column_stack([sampled.values, predicted]), NOISE.find(state)
            # A young model's errors are soon out of date.
            kept = min(max(2 * BATCHES.get(state), _CELLS_PER_REVIEW), _NOISE_KEPT)
            NOISE.set(state, pairs if earlier is None else np.vstack([earlier, pairs])[-kept:])

    def erase(self, mode: int, rows: np.ndarray) -> None:
        """Stop tracking the cells of these rows, and forget their values."""
        state = self._state
        if TRACKED.find(state) is None or not len(
            cells := records_naming(state, TRACKED, mode, rows)
        ):
            return
        tracked, table = TRACKED.get(state).copy(), HISTORY_VALUES.get(state)
        tracked[cells, :-1] = -1
        TRACKED.set(state, tracked)
        columns = 1 + FIRST_CELL + cells
        used = np.flatnonzero(np.nan_to_num(table.data[:, columns]).any(axis=1))
        table.mark(used)
        table.data[np.ix_(used, columns)] = np.nan

    def _next_place(self, earliest: int) -> int:
        span = self._history.span
        return max(earliest, span.last + 1) if span else earliest

    def _predict(self, sampled: Entries, earlier_rows: list[np.ndarray] | None) -> np.ndarray:
        """From the ids' earlier rows, if given, and the time row that suits them better."""
        model, cells = self._model, sampled.coords()
        if earlier_rows is None:
            return model.from_factors(cells)
        product = np.prod(earlier_rows[:-1], axis=0, dtype=np.float64)
        time_rows = earlier_rows[-1], model.rows(model.order - 1, cells[:, -1])
        offers = (model.expected((product * rows).sum(axis=1)) for rows in time_rows)
        return min(offers, key=lambda offer: np.abs(offer - sampled.values).sum())

    def _merged(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        merged = _MERGE[self._model.settings.merge](earlier, later).copy()
        merged[..., :FIRST_CELL] = earlier[..., :FIRST_CELL] + later[..., :FIRST_CELL]
        return np.where(np.isnan(merged), np.fmax(earlier, later), merged)

    def _replaced(
        self, tracked: np.ndarray, newcomers: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray:
        """The lightest tracked cells give way to far heavier ones."""
        span = self._history.span
        assert span is not None
        ages = np.geomspace(1, min(self._span, span.last - span.first + 1), _CELLS_PER_REVIEW)
        places = span.last + 1 - np.unique(ages.round().astype(np.int64))
        is_own = places[:, None] >= tracked[:, -1]
        values = np.abs(self._history.read(places)[:, FIRST_CELL:][:, : len(tracked)])
        means = np.nansum(values * is_own, axis=0) / np.maximum(is_own.sum(axis=0), 1)
        means[tracked[:, 0] < 0] = -1
        lightest = means.argsort(kind="stable")[: len(sizes)]
        gives_way = _NEWCOMER_DISCOUNT * means[lightest] < sizes[: len(lightest)]
        tracked[lightest[gives_way]] = newcomers[: len(lightest)][gives_way]
        return tracked

    def _widen(self, columns: int) -> None:
        table = HISTORY_VALUES.open(self._state, 1 + columns, np.float32)
        if more := 1 + columns - table.data.shape[1]:
            wider = np.pad(table.data, ((0, 0), (0, more)), constant_values=np.nan)
            HISTORY_VALUES.set(self._state, Table.of(wider))
        self._history = history_of(self._model, self._calendar)


@entry_function
def _read(
    entries: Entries, tracked: np.ndarray, slots: BySlice, places: int, zeros: bool, wanted: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of the history, and up to `wanted` heavy cells that are not tracked, and their sizes."""
    rows, cells, values = entries
    # The history widens in few steps, since each one rewrites it.
    columns, done = FIRST_CELL + (1 << (len(tracked) - 1).bit_length()), np.empty(len(values), bool)
    shared = rows, tracked, slots.values, places, columns, zeros
    result, *others = in_pieces(read_tracked, _ENTRIES_PER_JOB, (cells, values, done), *shared)
    for other in others:
        other[:, :FIRST_CELL] += result[:, :FIRST_CELL]
        result = np.where(np.isnan(other), result, other)
    if not wanted or done.all():
        return result, _NONE, _NONE
    # A cell has at most one entry for each place, and most have far fewer.
    for count in sorted({wanted * min(places, _USUAL_PLACES), wanted * places}):
        (found, sizes), *more = pieces = in_pieces(_largest, PIECE, (cells, values, done), count)
        if more:
            found, sizes = map(np.concatenate, zip(*pieces, strict=True))
            found, sizes = _largest(found, sizes, np.zeros(len(sizes), bool), count)
        found, sizes = _heaviest(Entries(rows, found, sizes).coords()[:, :-1], sizes, wanted)
        if len(found) == wanted:
            break
    return result, found, sizes


def _largest(
    cells: np.ndarray, values: np.ndarray, left_out: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """At least the `count` largest of these cells, with their sizes. Ties go to the first."""
    sizes = np.abs(values)
    sizes[left_out] = -1
    least = max(np.sort(sizes)[-min(count, len(sizes))], 0)
    chosen = np.r_[np.flatnonzero(sizes > least), np.flatnonzero(sizes == least)[:count]]
    return cells[chosen], sizes[chosen]


def _heaviest(cells: np.ndarray, sizes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct cells by their largest size, and then in their own order."""
    order = np.lexsort((-sizes, *cells.T[::-1]))
    order = order[np.r_[True, np.diff(cells[order], axis=0).any(axis=1)]]
    order = order[(-sizes[order]).argsort(kind="stable")[:count]]
    return cells[order], sizes[order]
