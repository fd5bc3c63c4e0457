"""The cells of a window on which predictions are scored."""

from typing import NamedTuple

import numpy as np

from tensortide.evaluation.baselines import Baselines, cell_keys
from tensortide.tensor.entries import Entries

# Per window and kind of cell. Beyond this, a weighted sample stands for all.
_MOST_CELLS = 2**12


class Questions(NamedTuple):
    ids: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    """How many cells each stands for."""


def given_cells(entries: Entries) -> Questions:
    """Where absent cells are unknown: every entry."""
    values = entries.values.astype(np.float64)
    return Questions(entries.coords()[:, :-1], values, np.ones(len(values)))


def known_cells(entries: Entries, baselines: Baselines, rng: np.random.Generator) -> Questions:
    """Where absent cells are zero: every cell whose ids have been seen, with or without an entry.

    Predictors differ most on zeros that once had an entry, so those are sampled apart.
    """
    ids, values, _ = given_cells(entries)
    known = np.flatnonzero((ids < baselines.shape).all(axis=1))
    chosen, weight = _sample(len(known), rng)
    parts = [Questions(ids[known[chosen]], values[known[chosen]], np.full(len(chosen), weight))]

    chosen, weight = _sample(len(baselines.cells), rng)
    seen = baselines.cells[chosen].astype(np.int64)
    others, weights = _any_cells(baselines, rng)
    unseen = ~baselines.has_seen(others)
    for cells, shares in (seen, np.full(len(seen), weight)), (others[unseen], weights[unseen]):
        absent = ~np.isin(cell_keys(cells), cell_keys(ids))
        parts.append(Questions(cells[absent], np.zeros(absent.sum()), shares[absent]))
    return Questions(*map(np.concatenate, zip(*parts, strict=True)))


def _sample(count: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    if count <= _MOST_CELLS:
        return np.arange(count), 1.0
    return rng.choice(count, _MOST_CELLS, replace=False), count / _MOST_CELLS


def _any_cells(baselines: Baselines, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """All cells of known ids, or weighted draws that favour popular ids, as predictions do."""
    if baselines.shape.prod(dtype=np.float64) <= _MOST_CELLS:
        cells = np.argwhere(np.ones(baselines.shape))
        return cells, np.ones(len(cells))
    columns, weights = [], np.full(_MOST_CELLS, 1 / _MOST_CELLS)
    for mode, size in enumerate(baselines.shape):
        chances = (baselines.popularity(mode) + 1 / size) / 2
        columns.append(rng.choice(size, _MOST_CELLS, p=chances))
        weights /= chances[columns[-1]]
    return np.column_stack(columns), weights
