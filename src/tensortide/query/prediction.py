"""Expected values of cells."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from tensortide.errors import InputError
from tensortide.query.modes import as_ids, as_list, find_mode
from tensortide.query.timeline import Timeline
from tensortide.query.view import View, pieces


class Prediction(msgspec.Struct):
    """The expected values of some cells, from `Client.predict`."""

    values: np.ndarray
    """On the data's scale."""
    unknown: dict[str, np.ndarray]
    """For each mode that had to use a fallback, a mask of the cells concerned."""


class Cells:
    """Columns of ids and times by mode. A single value stands for a whole column."""

    def __init__(self, view: View, columns: Mapping[Any, Any]) -> None:
        if not hasattr(columns, "items"):
            raise InputError(f"give ids by mode, such as {{{view.names[0]!r}: ID}}")
        self._view, self.timeline = view, Timeline.of(view)
        given = {find_mode(view.names, mode): column for mode, column in columns.items()}
        times = given.pop(view.time_mode, None)
        self.starts = self.timeline.read(None if times is None else as_list(times))
        self.rows = {mode: view.find(mode, as_ids(ids)) for mode, ids in sorted(given.items())}
        lengths = {len(column) for column in (self.starts, *self.rows.values())} - {1}
        if len(lengths) > 1:
            raise InputError(f"the columns have different lengths: {sorted(lengths)}")
        self.count = max(lengths, default=1)

    def unknown(self) -> dict[str, np.ndarray]:
        masks = {mode: rows < 0 for mode, rows in self.rows.items()}
        masks[self._view.time_mode] = self.timeline.is_unknown(self.starts)
        return {
            self._view.names[mode]: np.broadcast_to(mask, self.count)
            for mode, mask in masks.items()
            if mask.any()
        }

    def products(self, piece: slice, without: int | None = None) -> np.ndarray:
        """The product of the rows of all modes but one, (cells, rank).

        A mode that was not given is summed over if predictions add up, and else averaged.
        """
        view = self._view
        product = self.timeline.rows_at(_cut(self.starts, piece))
        for mode in range(view.time_mode):
            if mode in self.rows:
                product = product * view.rows_or_fallback(mode, _cut(self.rows[mode], piece))
            elif mode != without:
                product = product * view.mean_row(mode) * (view.shape[mode] if view.additive else 1)
        return product


def predict(view: View, columns: Mapping[Any, Any]) -> Prediction:
    cells = Cells(view, columns)
    values = np.empty(cells.count)
    for piece in pieces(cells.count):
        values[piece] = cells.products(piece).sum(axis=1)
    return Prediction(view.expected(values), cells.unknown())


def _cut(column: np.ndarray, piece: slice) -> np.ndarray:
    return column if len(column) == 1 else column[piece]
