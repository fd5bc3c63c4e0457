"""The ids of a mode with the highest predictions."""

import numpy as np

from tensortide.core.selection import largest
from tensortide.query.prediction import Cells
from tensortide.query.shortlist import Shortlist
from tensortide.query.view import View


def best_predicted(
    view: View, target: int, cells: Cells, k: int, allowed: np.ndarray | None, denied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their predictions."""
    columns = view.columns(target)
    query = cells.products(slice(1), without=target)[0].astype(columns.dtype)
    if cells.rows and not query.any():
        # No component covers the given ids, so all predictions tie. The usual order settles it.
        rows, _ = best_predicted(view, target, Cells(view, {}), k, allowed, denied)
        return rows, view.expected(np.zeros(len(rows)))

    def is_listed(rows: np.ndarray) -> np.ndarray:
        return ~np.isin(rows, denied) & (allowed is None or np.isin(rows, allowed))

    def by_factors(count: int) -> np.ndarray:
        rows = allowed
        if rows is None:
            shortlist = view.cached(("shortlist", target), lambda: Shortlist(columns))
            rows = shortlist.rows(query, count, denied)
        if rows is None:
            return choose(query @ columns, count, None, denied)
        rows = rows[np.isin(rows, denied, invert=True)]
        return rows[largest(query @ columns[:, rows], count)]

    return cells.best(target, k, query.astype(float), by_factors, is_listed)


def choose(
    scores: np.ndarray, k: int, allowed: np.ndarray | None, denied: np.ndarray
) -> np.ndarray:
    scores[denied] = -np.inf
    return largest(scores, k) if allowed is None else allowed[largest(scores[allowed], k)]
