"""Expected values of cells."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import msgspec
import numpy as np

from tensortide.errors import InputError
from tensortide.forecast.cells import Blends, CellForecast, forecast_cells, tracked_rows
from tensortide.query.modes import as_ids, as_list, find_mode
from tensortide.query.timeline import Timeline
from tensortide.query.view import View, pieces


class Prediction(msgspec.Struct, omit_defaults=True):
    """The expected values of some cells, from `Client.predict`."""

    values: np.ndarray
    """On the data's scale."""
    unknown: dict[str, np.ndarray]
    """For each mode that had to use a fallback, a mask of the cells concerned."""
    low: np.ndarray | None = None
    """The lower end of each value's interval, if one was asked for."""
    high: np.ndarray | None = None
    """Its upper end."""


class Cells:
    """Columns of ids and times by mode. A single value stands for a whole column."""

    def __init__(self, view: View, columns: Mapping[Any, Any]) -> None:
        if not hasattr(columns, "items"):
            raise InputError(f"give ids by mode, such as {{{view.names[0]!r}: ID}}")
        self._view, self.timeline = view, Timeline.of(view)
        given = {find_mode(view.names, mode): column for mode, column in columns.items()}
        times = given.pop(view.time_mode, None)
        self.starts = self.timeline.read(None if times is None else as_list(times))
        self.ids = {mode: as_ids(ids) for mode, ids in sorted(given.items())}
        self.rows = {mode: view.find(mode, ids) for mode, ids in self.ids.items()}
        lengths = {len(column) for column in (self.starts, *self.rows.values())} - {1}
        if len(lengths) > 1:
            raise InputError(f"the columns have different lengths: {sorted(lengths)}")
        self.count = max(lengths, default=1)

    def with_rows(self, rows: Mapping[int, np.ndarray]) -> "Cells":
        """The same single cell, or time, with these columns of factor rows for further modes."""
        cells = copy(self)
        cells.rows, cells.count = {**self.rows, **rows}, max(map(len, rows.values()))
        return cells

    def predict(self, coverage: float = 0.9, blends: Blends | None = None) -> CellForecast:
        timeline, model_values = self.timeline, np.empty(self.count)
        for piece in pieces(self.count):
            model_values[piece] = self.products(piece).sum(axis=1)
        values = self._view.expected(model_values)
        result = CellForecast(values, values.copy(), *np.zeros((2, self.count)))

        def whole(column: np.ndarray) -> np.ndarray:
            return column if len(column) == self.count else column.repeat(self.count)

        if len(ahead := np.flatnonzero(whole(timeline.find(self.starts) < 0))):
            ids = {mode: whole(rows)[ahead] for mode, rows in self.rows.items()}
            positions = whole(timeline.calendar.positions(self.starts))[ahead]
            outlook = timeline.outlook
            parts = forecast_cells(outlook, ids, positions, model_values[ahead], coverage, blends)
            for column, part in zip(result, parts, strict=True):
                column[ahead] = part
        return result

    def best(
        self,
        mode: int,
        k: int,
        query: np.ndarray,
        by_factors: Callable[[int], np.ndarray],
        is_listed: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The k rows of a further mode with the highest predictions, and those predictions.

        `query` is the product of the other modes' rows. `by_factors` gives so many of the best by
        it alone, and `is_listed` a mask of the rows that may be listed.
        """
        outlook = self.timeline.outlook
        own = tracked_rows(outlook, self.rows, mode)
        rows = by_factors(k + len(own))
        if len(own):
            rows = np.append(rows, own[is_listed(own) & ~np.isin(own, rows)])
        if not len(rows) or (outlook.rows_are_amounts and not len(own)):
            values = query @ self._view.columns(mode)[:, rows]
        else:
            values = self.with_rows({mode: rows}).predict().values
        order = np.argsort(-values, kind="stable")[:k]
        return rows[order], values[order]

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
                product = product * view.mean_row(mode) * (view.size(mode) if view.additive else 1)
        return product


def predict(view: View, columns: Mapping[Any, Any], interval: float | None = None) -> Prediction:
    if interval is not None and not 0 < interval < 1:
        raise InputError(f"interval is a share between 0 and 1, such as 0.9, not {interval}")
    cells = Cells(view, columns)
    forecast = cells.predict(interval or 0.9)
    if interval is None:
        return Prediction(forecast.values, cells.unknown())
    # scipy takes longer to import than most queries take to answer.
    from tensortide.forecast.intervals import find_intervals

    timeline, starts = cells.timeline, np.broadcast_to(cells.starts, cells.count)
    left_out = [view.size(mode) for mode in range(view.time_mode) if mode not in cells.rows]
    low, high = find_intervals(
        timeline.outlook,
        forecast,
        timeline.calendar.positions(starts),
        timeline.find(starts) < 0,
        math.prod(left_out) if view.additive else 1,
        interval,
    )
    return Prediction(forecast.values, cells.unknown(), low, high)


def _cut(column: np.ndarray, piece: slice) -> np.ndarray:
    return column if len(column) == 1 else column[piece]
