"""How good `top` and `similar` are on real streams, beside tuned peers.

Each of the last windows is predicted from all before it. docs/benchmarks.md says which streams
the method's constants were chosen on.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.interactions import DEVELOPMENT, HELD_OUT, TASKS, Interactions, gains
from benchmarks.ranking_peers import peer_scores
from benchmarks.timing import print_table
from tensortide import EventModel
from tensortide.evaluation.rankings import K
from tensortide.ranking.features import RANK, Features

CONTEXTS = {"online-retail": "country", "tmall": "type", "complete-journey": "store"}
# Rankings do not depend on the model beside them, so it is the cheapest.
_MODEL = {"rank": 1, "solver": "dtd", "loss": "gaussian", "max_iters": 1}
_SIMILAR_ITEMS, _INDEX_USERS = 500, 500
# The index keeps so many candidates beyond the items that a user has had.
_INDEX_SLACK = 64


def replay(
    data: Interactions, context: str | None = None, **events: str
) -> tuple[dict[str, np.ndarray], EventModel]:
    """Each case's NDCG by task, and the final model. A user's context is their first event's."""
    modes = ["user", "item", *([context] if context else [])]
    model, found = EventModel(modes, "step", "1", **events, **_MODEL), defaultdict(list)
    model.learn(data.rows.filter(pl.col("step") < data.tested[0]))
    for step in np.unique(data.steps[data.steps >= data.tested[0]]).tolist():
        rows = data.rows.filter(step=step)
        for task, cases in data.cases(step).items() if step in data.tested else ():
            options = {"k": K, "exclude_seen": task == "new items"}
            if context:
                first = dict(rows.group_by("user").agg(pl.col(context).first()).iter_rows())
                options["exclude_seen"] = options["exclude_seen"] and "user"
                asked = ({"user": user, context: first[user]} for user in cases.users.tolist())
                lists = [model.top("item", given, **options).ids for given in asked]
            else:
                lists = model.top_each("item", "user", cases.users, **options).ids
            found[task] += gains((np.array([int(i) for i in ids if i]) for ids in lists), cases)
        model.learn(rows)
    return {task: np.array(values) for task, values in found.items()}, model


def without_factors(data: Interactions) -> dict[str, np.ndarray]:
    with patch.object(Features, "directions", lambda _, rows: np.zeros((len(rows), RANK), "f4")):
        return replay(data)[0]


def shared_categories(data: Interactions, model: EventModel) -> list[float]:
    """The share of an item's 10 most similar that are of its category: ours, and by the cosine
    between the items' whole sets of users."""
    categories = data.rows.group_by("item").agg(pl.col("category").first()).sort("item")
    codes = categories["category"].rank("dense").fill_null(0).to_numpy()
    pairs = data.counts(data.steps[-1] + 1).sign()
    asked = np.random.default_rng(0).permutation(np.flatnonzero(codes))[:_SIMILAR_ITEMS]
    cosines = (pairs.T[asked] @ pairs).toarray() / np.sqrt(np.ravel(pairs.sum(axis=0)))
    cosines[np.arange(len(asked)), asked] = -1
    ours = np.array([model.similar("item", item, K).ids for item in asked.tolist()], int)
    lists = ours, np.argsort(-cosines, axis=1)[:, :K]
    return [float(np.mean(codes[best] == codes[asked, None])) for best in lists]


def found_by_index(data: Interactions, model: EventModel) -> float:
    """The share of users' 10 best new items that an HNSW index of the exported vectors finds."""
    import faiss

    users = np.random.default_rng(0).permutation(np.unique(data.users))[:_INDEX_USERS]
    exported = model.vectors("item", "user", users)
    index = faiss.IndexHNSWFlat(exported.vectors.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    index.add(exported.vectors)
    items, seen = np.array(exported.ids, int), data.counts(data.steps[-1] + 1)
    best, shares = model.top_each("item", "user", users, K, exclude_seen=True).ids, []
    for user, query, wanted in zip(users, exported.queries, best, strict=True):
        had = seen[user].indices
        index.hnsw.efSearch = len(had) + _INDEX_SLACK
        found = items[index.search(query[None], len(had) + K)[1][0]]
        shares.append(np.isin(wanted.astype(int), found[~np.isin(found, had)][:K]).mean())
    return float(np.mean(shares))


def _peers(data: Interactions, cache: Path | None) -> dict[str, dict[str, float]]:
    if cache and cache.exists():
        return json.loads(cache.read_text())
    scores = peer_scores(data)
    if cache:
        cache.write_text(json.dumps(scores))
    return scores


def _variants(name: str, data: Interactions) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    if "value" in data.rows.columns:
        yield "a value", replay(data, value="value", missing="zero")[0]
    if name in CONTEXTS:
        yield f"a context: {CONTEXTS[name]}", replay(data, CONTEXTS[name])[0]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, nargs="+", help="folders to look in")
    parser.add_argument("--streams", nargs="+", default=[*DEVELOPMENT, *HELD_OUT])
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' scores")
    given = parser.parse_known_args(argv)[0]
    quality, changes, similar, indexed = [], [], [], []
    for name in given.streams:
        data = Interactions(given.data, name)
        peers = _peers(data, given.cache and given.cache / f"peers-{name}.json")
        (ours, model), plain = replay(data), without_factors(data)
        # Without repeats both tasks are one, and peers would only lose by listing what was seen.
        has_repeats = data.counts(data.steps[-1] + 1).max() > 1
        for task in (task for task in TASKS if task in peers and (has_repeats or task != TASKS[1])):
            best, mean = max(peers[task], key=peers[task].__getitem__), ours[task].mean()
            error = ours[task].std() / np.sqrt(len(ours[task]))
            row = name, task, len(ours[task]), mean, error, plain[task].mean()
            quality.append([*row, best, peers[task][best], mean / peers[task][best]])
        for variant, found in _variants(name, data):
            changes.append([name, variant, *(found[t].mean() / ours[t].mean() for t in TASKS[:2])])
        indexed.append([name, found_by_index(data, model)])
        if "category" in data.rows.columns:
            similar.append([name, *shared_categories(data, model)])
    header = ["Stream", "Task", "Cases", "`top`", "Its standard error", "Without factors"]
    print_table("NDCG@10", [*header, "Best peer", "Its NDCG", "Ratio"], quality)
    print_table(
        "NDCG@10 with more given, over that without", ["Stream", "Given", *TASKS[:2]], changes
    )
    print_table("Similar items of the same category", ["Stream", "`similar`", "Cosine"], similar)
    print_table("The same top 10 from an index", ["Stream", "Share"], indexed)


if __name__ == "__main__":
    main()
