"""What the blends keep of a window's cells: samples of them, and their mean directions."""

from typing import NamedTuple

import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.kernels.slice_sums import in_slices
from tensortide.ranking.features import RANK, Features, cell_weights
from tensortide.state import State
from tensortide.state.history import as_stamps
from tensortide.state.schema.ranking import CONTEXTS, side_keys
from tensortide.tensor.entries import Block, Entries, group_by_slice

_LATEST_CELLS, _SAMPLED_CELLS = 2048, 1024
_NEWCOMERS_CELLS = 8192
_CELLS_IN_MEAN, _CELLS_IN_CONTEXT = 20_000, 2000


class Grouped(NamedTuple):
    """The entries of some slices of one mode, by slice."""

    block: Block
    rows: tuple[np.ndarray, ...]
    """The rows of each mode's slices."""
    mode: int

    @classmethod
    def of(cls, entries: Entries, mode: int, slices: np.ndarray) -> "Grouped":
        """The block has all slices of the mode, and the others are empty."""
        if len(slices) < len(entries.rows[mode]):
            is_chosen = np.zeros(len(entries.rows[mode]), bool)
            is_chosen[slices] = True
            entries = entries.select(in_slices(entries.cells, mode, is_chosen))
        return cls(group_by_slice(entries, mode), entries.rows, mode)

    def rows_of(self, mode: int, entries: np.ndarray) -> np.ndarray:
        return self.rows[mode].take(self.block.indices[entries, mode - (mode > self.mode)])


def note_items(state: State, features: Features, cells: Entries, rng: np.random.Generator) -> None:
    """Keep a sample of the window's items, and their mean direction in each context."""
    user_mode, item_mode = features.user_mode, features.item_mode
    keys = side_keys(item_mode, user_mode)
    drawn = rng.choice(cells.nnz, min(cells.nnz, _SAMPLED_CELLS), replace=False)
    coords = cells.select(drawn).coords()
    items = coords[:, item_mode]
    latest = keys.latest.open(state, 1, np.int32)
    latest.append(items[:, None])
    latest.drop_before(latest.size - _LATEST_CELLS)
    contexts = [n for n in range(len(cells.rows) - 1) if n not in (user_mode, item_mode)]
    if not contexts or not (is_known := features.is_known(items)).any():
        return
    coords, directions = coords[is_known], features.directions(items[is_known])
    mean = keys.mean_direction.find(state)
    mean = np.zeros((1, RANK + 1)) if mean is None else mean
    mean = _running_means(mean, np.zeros(len(coords), int), directions, _CELLS_IN_MEAN)
    keys.mean_direction.set(state, mean)
    for mode in contexts:
        key = CONTEXTS.at(ranked=item_mode, other=user_mode, mode=mode)
        table = key.open(state, RANK + 1, np.float32)
        table.grow(int(cells.rows[mode][-1]) + 1)
        rows, groups = np.unique(coords[:, mode], return_inverse=True)
        means = _running_means(
            table.read(rows), groups, directions - mean[:, :-1], _CELLS_IN_CONTEXT
        )
        table.write(rows, means)


def note_newcomers(
    state: State, features: Features, cells: Grouped, users: np.ndarray, rng: np.random.Generator
) -> None:
    """Keep a sample of the cells of these slices. They count as of the window after the newest."""
    stops = cells.block.stops[users].astype(int)
    sizes = stops - cells.block.starts[users]
    entries, weights = in_ranges(stops, sizes), cell_weights(sizes).repeat(sizes)
    kept = rng.choice(len(entries), min(len(entries), _NEWCOMERS_CELLS // 4), replace=False)
    records = np.empty((len(kept), 3), np.int32)
    records[:, 0] = cells.rows_of(features.item_mode, entries[kept])
    records[:, 1], records.view(np.float32)[:, 2] = as_stamps(features.newest + 1), weights[kept]
    table = side_keys(features.item_mode, features.user_mode).newcomers.open(state, 3, np.int32)
    table.append(records)
    table.drop_before(table.size - _NEWCOMERS_CELLS)


def _running_means(
    means: np.ndarray, groups: np.ndarray, vectors: np.ndarray, most: int
) -> np.ndarray:
    """A mean is followed by its count, which stops at `most` so that it goes on moving."""
    order = groups.argsort(kind="stable")
    counts = np.bincount(groups)[:, None]
    sums = np.add.reduceat(vectors[order], counts.cumsum() - counts[:, 0])
    totals = means[:, -1:] + counts
    return np.hstack([(means[:, :-1] * means[:, -1:] + sums) / totals, np.minimum(totals, most)])
