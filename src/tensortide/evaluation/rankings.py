"""Scoring `top` on each window before it is learnt, beside popularity and own counts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from tensortide.config.root import Config
from tensortide.core.positions import distinct
from tensortide.ingest.events.indexer import Window
from tensortide.query.histories import Pair
from tensortide.query.view import View
from tensortide.ranking.scoring import Filters
from tensortide.state import State
from tensortide.state.history import Histories

K = 10
_MOST_WINDOWS, _MOST_USERS = 50, 200
_POPULARITY_HALF_LIFE = 2
_GAINS = 1 / np.log2(np.arange(K) + 2)


class RankingResult(msgspec.Struct):
    among: str
    name: str
    cases: int
    ndcg: float
    recall: float
    coverage: float


class RankingScores(msgspec.Struct):
    given: str
    ranked: str
    k: int
    results: list[RankingResult]


def ndcg(best: np.ndarray, wanted: np.ndarray) -> float:
    """Of a list of up to K items."""
    return float(_GAINS[: len(best)] @ np.isin(best, wanted) / _GAINS[: len(wanted)].sum())


class RankingJudge:
    """Must `meet` every window in turn, before it is learnt."""

    def __init__(self, config: Config, windows: Sequence[Window], scored: list[int]) -> None:
        self._events, self._windows = config.events, windows
        self._scored = set(scored[:: -(-len(scored) // _MOST_WINDOWS)])
        sizes = {n: sum(len(w.new_ids[n]) for w in windows) for n in config.events.seen_modes}
        self._modes = sorted(sorted(sizes, key=lambda mode: -sizes[mode])[:2])
        self._popularity = np.zeros(sizes[self._modes[1]] if len(sizes) > 1 else 0)
        self._positions = config.events.calendar().positions(
            np.array([w.new_starts[0] for w in windows])
        )
        self._last_steps = np.zeros(len(self._popularity), np.int64)
        self._cases: dict[tuple[str, str], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)

    def meet(self, step: int, state: State) -> None:
        if len(self._modes) < 2:
            return
        entries = self._windows[step].entries.fetch()
        if step in self._scored:
            self._ask(step, Pair(View(state), *self._modes), *entries.coords()[:, self._modes].T)
        items, counts = entries.rows[self._modes[1]], np.bincount(entries.cells[:, self._modes[1]])
        self._popularity[items] = self._faded(items, step) + counts
        self._last_steps[items] = step

    def scores(self) -> RankingScores | None:
        results = [
            RankingResult(
                among,
                name,
                len(cases),
                float(np.mean([ndcg(best, wanted) for best, wanted in cases])),
                float(np.mean([np.isin(wanted, best).mean() for best, wanted in cases])),
                len(distinct(np.concatenate([best for best, _ in cases]))) / len(self._popularity),
            )
            for (among, name), cases in sorted(self._cases.items(), key=lambda case: case[0][0])
        ]
        if not results:
            return None
        given, ranked = (self._events.modes[mode] for mode in self._modes)
        return RankingScores(given, ranked, K, results)

    def _faded(self, items: np.ndarray, step: int) -> np.ndarray:
        ages = self._positions[step] - self._positions[self._last_steps[items]]
        return self._popularity[items] * np.exp2(-ages / _POPULARITY_HALF_LIFE)

    def _ask(self, step: int, pair: Pair, users: np.ndarray, items: np.ndarray) -> None:
        known_users, known_items = (len(pair.view.state.ids[mode]) for mode in self._modes)
        is_known = (users < known_users) & (items < known_items)
        keys = distinct(users[is_known] << 32 | items[is_known])
        asked = np.random.default_rng(step).permutation(distinct(keys >> 32))[:_MOST_USERS]
        if not len(asked):
            return
        past = pair.histories(asked)
        popular = np.argsort(-self._faded(np.arange(known_items), step), kind="stable")
        for among in "all", "new":
            best = pair.scorer.best(past, {}, K, Filters(), among == "new")
            for place, user in enumerate(asked):
                wanted = keys[slice(*keys.searchsorted([user << 32, user + 1 << 32]))] & 0xFFFFFFFF
                own = _own_items(past, place)
                if len(wanted := wanted if among == "all" else wanted[~np.isin(wanted, own)]):
                    lists = [
                        ("top", best.rows[best.queries == place]),
                        *_baselines(among, own, popular),
                    ]
                    for name, rows in lists:
                        self._cases[among, name].append((rows, wanted))


def _own_items(past: Histories, owner: int) -> np.ndarray:
    """From the one with the highest faded count."""
    entries = slice(*past.bounds[owner : owner + 2])
    return past.partners[entries][np.argsort(-past.recent[entries], kind="stable")]


def _baselines(
    among: str, own: np.ndarray, popular: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    unseen = popular[: K + len(own)]
    unseen = unseen[~np.isin(unseen, own)]
    yield "popularity", (popular if among == "all" else unseen)[:K]
    if among == "all":
        yield "own counts", np.append(own, unseen)[:K]
