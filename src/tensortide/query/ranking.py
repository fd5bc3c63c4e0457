"""The best ids of a mode: by predicted value, or by likeness to one of them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec
import numpy as np

from tensortide.core.selection import check_count, largest
from tensortide.errors import InputError, UnknownIdError
from tensortide.query.modes import Id, as_ids
from tensortide.query.neighbours import Neighbours
from tensortide.query.prediction import Cells
from tensortide.query.view import View, pieces
from tensortide.ranking.shortlist import Shortlist
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.ranking import seen_pairs


class Ranking(msgspec.Struct):
    """Ids in order, from `Client.top` or `Client.similar`."""

    ids: list[str]
    """Best first."""
    scores: np.ndarray
    """One for each id."""
    measure: Literal["predicted", "share", "cosine"]
    """What the scores are; see [Rankings](queries.md#rankings)."""
    unknown: list[str] = []
    """The given modes whose id the model has not seen, so that a fallback stood in."""


def top(
    view: View,
    mode: str | int,
    given: Mapping[Any, Any],
    k: int,
    allow: Iterable[Id] | None,
    deny: Iterable[Id],
    exclude_seen: bool | str,
) -> Ranking:
    check_count(k)
    target, cells = view.id_mode(mode), Cells(view, given)
    if target in cells.rows:
        raise InputError(f"{view.names[target]} is the mode to rank, so it cannot be given too")
    if cells.count != 1:
        raise InputError("top takes one id for each given mode")
    allowed, denied = _filters(view, target, allow, deny)
    unknown = list(cells.unknown())
    if exclude_seen:
        seer = _seer(view, target, list(cells.rows), exclude_seen)
        neighbours, row = Neighbours(view, seer, target), int(cells.rows[seer][0])
        denied = np.append(denied, neighbours.seen_by(row))
        if len(given) == 1 and _counts_events(view):
            shares = neighbours.shares(row)
            rows = _choose(shares, k, allowed, denied)
            rows = rows[shares[rows] > 0]
            if len(rows) < k:
                # Predictions order the ids of which the record says nothing.
                denied = np.append(denied, rows)
                rest, _ = _best_predicted(view, target, cells, k - len(rows), allowed, denied)
                rows = np.append(rows, rest)
            return Ranking(view.ids(target, rows), shares[rows].astype(float), "share", unknown)
    rows, values = _best_predicted(view, target, cells, k, allowed, denied)
    return Ranking(view.ids(target, rows), values, "predicted", unknown)


def similar(
    view: View, mode: str | int, id: Id, k: int, allow: Iterable[Id] | None, deny: Iterable[Id]
) -> Ranking:
    """By the cosine between the slices that the model predicts for two ids, which does not depend
    on how the solver shares each component's scale among the modes."""
    target, ids = view.id_mode(mode), as_ids([id])
    (row,) = view.find(target, ids)
    if row < 0:
        raise UnknownIdError.of(view.names[target], ids)
    directions = view.cached(("directions", target), lambda: _directions(view, target))
    scores = directions[:, row] @ directions
    scores[row] = -np.inf
    rows = _choose(scores, k, *_filters(view, target, allow, deny))
    cosines = np.clip(scores[rows].astype(np.float64), -1, 1)
    return Ranking(view.ids(target, rows), cosines, "cosine")


def _best_predicted(
    view: View, target: int, cells: Cells, k: int, allowed: np.ndarray | None, denied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their predictions."""
    columns = view.columns(target)
    query = cells.products(slice(1), without=target)[0].astype(columns.dtype)
    if cells.rows and not query.any():
        # No component covers the given ids, so all predictions tie. The usual order settles it.
        rows, _ = _best_predicted(view, target, Cells(view, {}), k, allowed, denied)
        return rows, view.expected(np.zeros(len(rows)))

    def is_listed(rows: np.ndarray) -> np.ndarray:
        return ~np.isin(rows, denied) & (allowed is None or np.isin(rows, allowed))

    def by_factors(count: int) -> np.ndarray:
        rows = allowed
        if rows is None:
            shortlist = view.cached(("shortlist", target), lambda: Shortlist(columns))
            rows = shortlist.rows(query, count, denied)
        if rows is None:
            return _choose(query @ columns, count, None, denied)
        rows = rows[np.isin(rows, denied, invert=True)]
        return rows[largest(query @ columns[:, rows], count)]

    return cells.best(target, k, by_factors, is_listed)


def _choose(
    scores: np.ndarray, k: int, allowed: np.ndarray | None, denied: np.ndarray
) -> np.ndarray:
    scores[denied] = -np.inf
    return largest(scores, k) if allowed is None else allowed[largest(scores[allowed], k)]


def _filters(
    view: View, mode: int, allow: Iterable[Id] | None, deny: Iterable[Id]
) -> tuple[np.ndarray | None, np.ndarray]:
    """The allowed rows, or None for all, and the denied ones. Unknown ids have no effect."""

    def known(ids: Iterable[Id]) -> np.ndarray:
        rows = view.find(mode, listed) if (listed := as_ids(ids)) else np.arange(0)
        return np.unique(rows[rows >= 0])

    return None if allow is None else known(allow), np.append(known(deny), view.gaps(mode))


def _counts_events(view: View) -> bool:
    """With values, the user has said that some events are worth more than others."""
    return view.cached("events", lambda: EVENTS.get(view.state)).value is None


def _seer(view: View, target: int, given: list[int], choice: bool | str) -> int:
    """The mode of the given id whose seen ids are to be left out."""
    name = view.names[target]
    recorded = [mode for mode in given if seen_pairs(mode, target).find(view.state)]
    if isinstance(choice, str):
        recorded = [mode for mode in recorded if mode == view.id_mode(choice)]
    if not recorded:
        raise InputError(
            f"to leave out each {name} already seen, give the id that has seen them; "
            "both modes must be among those that `seen` in [events] records"
        )
    if len(recorded) > 1:
        choices = " or ".join(view.names[mode] for mode in recorded)
        raise InputError(f"say whose seen {name} to leave out: {choices}")
    return recorded[0]


def _directions(view: View, mode: int) -> np.ndarray:
    """Unit columns whose dot products are the cosines between the mode's slices."""
    metric = np.prod([view.gram(other) for other in range(view.order) if other != mode], axis=0)
    values, vectors = np.linalg.eigh(metric)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    columns = view.columns(mode)
    # Ratings and log-odds all lie near one level, so compare how ids depart from the mean.
    centre = 0 if view.additive else view.mean_row(mode)[:, None]
    directions = np.empty_like(columns)
    for piece in pieces(columns.shape[1]):
        slices = root @ (columns[:, piece] - centre)
        norms = np.linalg.norm(slices, axis=0)
        directions[:, piece] = slices / np.where(norms > 0, norms, 1)
    return directions
