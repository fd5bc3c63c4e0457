"""The ids that are most like one id."""

from collections.abc import Iterable

import numpy as np

from tensortide.errors import UnknownIdError
from tensortide.query.histories import Pair, recorded_with
from tensortide.query.modes import Id, as_ids
from tensortide.query.predicted_order import choose
from tensortide.query.ranking import By, Ranking, check_by, read_filters
from tensortide.query.view import View, pieces
from tensortide.state.history import partner_counts
from tensortide.state.schema.ranking import side_keys

# Only the latest entries are read, which bounds the work however long the histories are.
_USERS, _ENTRIES = 512, 2**17
_FACTORS_SHARE = 0.07


def similar(
    view: View,
    mode: str | int,
    id: Id,
    k: int,
    allow: Iterable[Id] | None,
    deny: Iterable[Id],
    by: By,
) -> Ranking:
    check_by(by)
    target, ids = view.id_mode(mode), as_ids([id])
    (row,) = view.find(target, ids)
    if row < 0:
        raise UnknownIdError.of(view.names[target], ids)
    if by == "blend" and (others := recorded_with(view, target)):
        scores = _by_users(Pair(view, others[0], target), Pair(view, target, others[0]), row)
    else:
        directions = view.cached(("directions", target), lambda: _directions(view, target))
        scores = directions[:, row] @ directions
    scores[row] = -np.inf
    rows = choose(scores, k, *read_filters(view, target, allow, deny))
    cosines = np.clip(scores[rows].astype(np.float64), -1, 1)
    return Ranking(view.ids(target, rows), cosines, "cosine")


def _by_users(pair: Pair, reverse: Pair, row: int) -> np.ndarray:
    """Mostly the cosine between two items' sets of users. That between their directions tells
    apart the items that share few or none."""
    users = reverse.histories(np.array([row]), _USERS).partners
    past = pair.histories(users, _ENTRIES // max(len(users), 1))
    slots = side_keys(pair.item_mode, pair.user_mode).slots.get(pair.view.state)
    sizes = partner_counts(slots.data)
    stands_for = max(sizes[row] / max(len(users), 1), 1)
    shared = np.bincount(past.partners, minlength=len(sizes)) * stands_for
    cosines = np.minimum(shared / np.sqrt(np.maximum(sizes * float(sizes[row]), 1)), 1)
    directions = pair.scorer.directions
    return (1 - _FACTORS_SHARE) * cosines + _FACTORS_SHARE * (directions @ directions[row])


def _directions(view: View, mode: int) -> np.ndarray:
    """Unit columns whose dot products are the cosines between the mode's slices, which do not
    depend on how the solver shares each component's scale among the modes."""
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
