"""Recommenders to compare with. Each is refitted to the whole past for every window, with the
settings that did best at the same task on earlier windows."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_matrix

from benchmarks.interactions import TASKS, Interactions, gains
from tensortide.evaluation.rankings import K

Setting = tuple[str, tuple[float, ...]]
"""A peer's name, and values for its settings."""
Recommender = Callable[[np.ndarray], np.ndarray]
"""From users, the score of every item."""

POPULARITY = "recent popularity"
_HALF_LIVES = (0.5, 2, 4, 8, 13, 26, np.inf)


def peer_scores(data: Interactions) -> dict[str, dict[str, float]]:
    """NDCG@10 by task and peer."""
    tuning = _scores(data, data.tuning, None)
    best = {
        (task, name): max((s for s in scores if s[0] == name), key=scores.__getitem__)
        for task, scores in tuning.items()
        for name, _ in scores
    }
    tested = _scores(data, data.tested, set(best.values()))
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for (task, name), setting in best.items():
        if task in tested:
            found[task][name] = tested[task][setting]
    return found


def _scores(
    data: Interactions, steps: list[int], only: set[Setting] | None
) -> dict[str, dict[Setting, float]]:
    found: dict[str, dict[Setting, list[float]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        seen, cases = data.counts(step), data.cases(step)
        for setting, scorer in _scorers(data, step, lambda s: only is None or s in only):
            for task in TASKS if setting[0] == POPULARITY else TASKS[:2]:
                if len(users := cases[task].users):
                    scores = np.array(scorer(users))
                    if task == "new items":
                        scores[seen[users].nonzero()] = -np.inf
                    found[task][setting] += gains(_best(scores), cases[task])
    return {task: {s: float(np.mean(g)) for s, g in by.items()} for task, by in found.items()}


def _best(scores: np.ndarray) -> np.ndarray:
    chosen = np.argpartition(-scores, K, axis=1)[:, :K]
    return np.take_along_axis(chosen, np.take_along_axis(-scores, chosen, 1).argsort(1), 1)


def _scorers(
    data: Interactions, step: int, is_wanted: Callable[[Setting], bool]
) -> Iterator[tuple[Setting, Recommender]]:
    """A scorer holds only until the next is asked for."""
    from implicit.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import BM25Recommender, CosineRecommender

    counts = {half_life: data.counts(step, half_life) for half_life in _HALF_LIVES}
    popular = {half_life: np.ravel(matrix.sum(axis=0)) for half_life, matrix in counts.items()}
    binary = counts[np.inf].sign()
    ties = 1e-6 * popular[2] / popular[2].max()

    def history(half_life: float) -> csr_matrix:
        return counts[half_life].minimum(1)

    for h in _HALF_LIVES:
        if is_wanted(setting := (POPULARITY, (h,))):
            yield setting, lambda users, h=h: np.tile(popular[h], (len(users), 1))
        if is_wanted(setting := ("own counts", (h,))):
            yield setting, lambda users, h=h: counts[h][users].toarray() + ties

    for h, weight, ridge in product((4, np.inf), (3, 20), (10, 100)):
        if is_wanted(setting := ("ALS", (h, weight, ridge))):
            confidence = counts[h].log1p() * weight + binary
            als = AlternatingLeastSquares(64, ridge, iterations=10, num_threads=1, random_state=0)
            als.fit(confidence, show_progress=False)
            yield setting, lambda users, als=als: als.user_factors[users] @ als.item_factors.T

    for (kind, make), size in product(enumerate((CosineRecommender, BM25Recommender)), (20, 200)):
        if wanted := [s for h in (2, 8, np.inf) if is_wanted(s := ("item-kNN", (kind, size, h)))]:
            knn = make(size, num_threads=1)
            knn.fit(binary.astype(float), show_progress=False)
            for setting in wanted:
                own, links = history(setting[1][-1]), knn.similarity
                yield setting, lambda users, x=own, b=links: (x[users] @ b).toarray() + ties

    gram = (binary.T @ binary).toarray()
    trend = (popular[2] + 0.1) / (popular[np.inf] + 1)
    for ridge in 100, 500, 3000:
        grid = product((0.5, 2, 8, 26, np.inf), (0, 0.5, 1))
        if wanted := [s for pair in grid if is_wanted(s := ("EASE with recency", (ridge, *pair)))]:
            weights = inv(gram + ridge * np.eye(len(gram), dtype=np.float32))
            weights = np.ascontiguousarray(weights / -weights.diagonal())
            np.fill_diagonal(weights, 0)
            for setting in wanted:
                own, lift = history(setting[1][1]), trend ** setting[1][2]
                yield setting, lambda users, x=own, b=weights, t=lift: (x[users] @ b) * t
