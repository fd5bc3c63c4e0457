"""The best items for many queries at once, without scoring those that cannot be among them."""

from typing import NamedTuple

import numpy as np

_HEAD, _FEWEST_ITEMS = 2048, 128
_SCORES_AT_ONCE = 2**18
# The floors are raised once so many times k items have passed them.
_SLACK = 8
_ROUNDING = 1e-3


class Scored(NamedTuple):
    """Items and their scores, each for one query."""

    queries: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


def best_of(parts: list[Scored], k: int) -> Scored:
    """The k best of each query, by query and then best first. A tie goes to the earlier row."""
    queries, rows, scores = map(np.concatenate, zip(*parts, strict=True))
    bits = (-scores.astype(np.float32)).view(np.int32)
    keys = (queries << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    order = keys.argsort()
    ranked = keys[order]
    if (ranked[1:] == ranked[:-1]).any():
        order = np.lexsort((rows, keys))
    queries = queries[order]
    is_kept = np.ones(len(order), bool)
    is_kept[k:] = queries[k:] != queries[:-k]
    return Scored(queries[is_kept], rows[order[is_kept]], scores[order[is_kept]])


class ItemsByPrior:
    """An item scores prior + direction · taste, so at most its prior plus the taste's length. With
    the items in order of their priors, a query can stop where that falls below its k-th best."""

    def __init__(self, rows: np.ndarray, priors: np.ndarray, directions: np.ndarray) -> None:
        """Holds `rows`, of all those that have a prior and a direction."""
        self._rows = rows[np.argsort(-priors[rows])]
        self._places = np.full(len(priors), len(rows), np.int32)
        self._places[self._rows] = np.arange(len(rows))
        self._columns = np.empty((directions.shape[1] + 1, len(rows)), np.float32)
        for start in range(0, len(rows), 4096):
            piece = self._rows[start : start + 4096]
            self._columns[:-1, start : start + 4096] = directions.take(piece, axis=0).T
        self._columns[-1] = priors[self._rows]
        self._falling = -self._columns[-1]

    def best(self, tastes: np.ndarray, k: int, skipped: Scored, denied: np.ndarray) -> list[Scored]:
        """Items among which are the best k of each taste, but for those skipped or denied."""
        queries = np.ones((len(tastes), len(self._columns)), np.float32)
        queries[:, :-1] = tastes
        reach = np.sqrt(np.einsum("ij,ij->i", tastes, tastes)) + _ROUNDING
        skipped_at, denied_at = self._places[skipped.rows], self._places[denied]
        active, floors = np.arange(len(tastes)), np.full(len(tastes), -np.inf, np.float32)
        found, start, stop = [], 0, min(max(_HEAD, 2 * k), len(self._rows))
        while start < stop:
            scores = queries[active] @ self._columns[:, start:stop]
            if len(denied):
                scores[:, denied_at[(denied_at >= start) & (denied_at < stop)] - start] = -np.inf
            inside = ((skipped_at >= start) & (skipped_at < stop)).nonzero()[0]
            lines = skipped.queries[inside]
            if len(active) < len(tastes):
                line_of = np.full(len(tastes), -1)
                line_of[active] = np.arange(len(active))
                inside, lines = inside[line_of[lines] >= 0], line_of[lines][line_of[lines] >= 0]
            scores[lines, skipped_at[inside] - start] = -np.inf
            if not start and k < stop:
                floors = np.nextafter(_at_most_kth_best(scores, k), -np.inf)
            hits = (scores > floors[active, None]).ravel().nonzero()[0]
            lines, columns = np.divmod(hits, stop - start)
            found.append(Scored(active[lines], self._rows[start + columns], scores.ravel()[hits]))
            if stop == len(self._rows):
                break
            if start and sum(len(part.rows) for part in found) > _SLACK * k * len(tastes) + 1024:
                found = [kept := best_of(found, k)]
                full = np.flatnonzero(
                    kept.queries[k - 1 :] == kept.queries[: len(kept.rows) - k + 1]
                )
                floors[kept.queries[full]] = np.nextafter(kept.scores[full + k - 1], -np.inf)
            ends = self._falling.searchsorted((reach - floors)[active], "right")
            active, start = active[ends > stop], stop
            stop = min(
                int(ends.max()), start + max(_FEWEST_ITEMS, _SCORES_AT_ONCE // max(len(active), 1))
            )
        return found


def _at_most_kth_best(scores: np.ndarray, k: int) -> np.ndarray:
    """Of each line. The best of each group of scores are fewer to search, and nearly as good."""
    groups = 16 * max(k, 16)
    if (depth := scores.shape[1] // groups) > 1:
        scores = scores[:, : depth * groups].reshape(len(scores), depth, groups).max(axis=1)
    return np.partition(scores, -k, axis=1)[:, -k]
