"""The best ids of a mode: by predicted value, or by likeness to one of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from tensortide.answers import seen
from tensortide.answers.modes import Id, UnknownIdError, as_ids
from tensortide.answers.prediction import Cells
from tensortide.answers.view import View
from tensortide.errors import InputError
from tensortide.losses import expected_values

_SAMPLE = 2**13


class Ranking(msgspec.Struct):
    ids: list[str]
    """Best first."""
    scores: np.ndarray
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
    target, cells = view.id_mode(mode), Cells(view, given)
    if target in cells.rows:
        raise InputError(f"{view.names[target]} is the mode to rank, so it cannot be given too")
    if cells.count != 1:
        raise InputError("top takes one id for each given mode")
    columns = view.columns(target)
    scores = cells.products(slice(1), without=target)[0].astype(columns.dtype) @ columns
    if exclude_seen:
        scores[_seen_rows(view, target, cells.rows, exclude_seen)] = -np.inf
    rows = _choose(view, target, scores, k, allow, deny)
    values = expected_values(view.settings.loss, scores[rows].astype(np.float64))
    return Ranking(view.ids(target, rows), values, list(cells.unknown()))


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
    rows = _choose(view, target, scores, k, allow, deny)
    return Ranking(view.ids(target, rows), np.clip(scores[rows].astype(np.float64), -1, 1))


def largest(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the k largest scores above -inf, best first. A tie goes to the earlier."""
    if k < 1:
        raise InputError(f"k must be at least 1, not {k}")
    # The k-th largest of a sample is a floor that few scores reach.
    sample = scores[:: max(1, len(scores) // max(_SAMPLE, 16 * k))]
    floor = np.partition(sample, -k)[-k] if k < len(sample) else -np.inf
    found = np.flatnonzero(scores > floor)
    if len(found) < k and floor > -np.inf:
        found = np.append(found, np.flatnonzero(scores == floor)[:k])
    return found[np.argsort(-scores[found], kind="stable")[:k]]


def _choose(
    view: View,
    mode: int,
    scores: np.ndarray,
    k: int,
    allow: Iterable[Id] | None,
    deny: Iterable[Id],
) -> np.ndarray:
    scores[_known_rows(view, mode, deny)] = -np.inf
    if allow is None:
        return largest(scores, k)
    allowed = np.unique(_known_rows(view, mode, allow))
    return allowed[largest(scores[allowed], k)]


def _known_rows(view: View, mode: int, ids: Iterable[Id]) -> np.ndarray:
    listed = as_ids(ids)
    rows = view.find(mode, listed) if listed else np.arange(0)
    return rows[rows >= 0]


def _seen_rows(view: View, target: int, given: dict[int, np.ndarray], by: bool | str) -> np.ndarray:
    """The rows of `target` that have occurred with the given id of mode `by`."""
    tables, name = view.state.tables, view.names[target]
    recorded = [mode for mode in given if seen.table_name(mode, target) in tables]
    if isinstance(by, str):
        recorded = [mode for mode in recorded if mode == view.id_mode(by)]
    if not recorded:
        raise InputError(
            f"to leave out each {name} already seen, give the id that has seen them; "
            "both modes must be among those that `seen` in [events] records"
        )
    if len(recorded) > 1:
        choices = " or ".join(view.names[mode] for mode in recorded)
        raise InputError(f"say whose seen {name} to leave out: {choices}")
    (mode,) = recorded
    if (mode, target) not in view.pair_indexes:
        table = tables[seen.table_name(mode, target)]
        view.pair_indexes[mode, target] = seen.PairIndex(table, major=int(mode > target))
    return view.pair_indexes[mode, target].partners(int(given[mode][0]))


def _directions(view: View, mode: int) -> np.ndarray:
    """Unit columns whose dot products are the cosines between the mode's slices."""
    metric = np.prod([view.gram(other) for other in range(view.order) if other != mode], axis=0)
    values, vectors = np.linalg.eigh(metric)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    columns = view.columns(mode)
    # Ratings and log-odds all lie near one level, so compare how ids depart from the mean.
    centre = 0 if view.additive else view.mean_row(mode)[:, None]
    directions = np.empty_like(columns)
    for start in range(0, columns.shape[1], _SAMPLE):
        piece = root @ (columns[:, start : start + _SAMPLE] - centre)
        norms = np.linalg.norm(piece, axis=0)
        directions[:, start : start + _SAMPLE] = piece / np.where(norms > 0, norms, 1)
    return directions
