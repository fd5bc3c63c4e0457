"""Precision@10 of `top` for what known ids meet for the first time, beside implicit.

Each of the last windows is predicted from all before it. Online retail has weekly windows, and the
other streams show whether the result carries over.
"""

import argparse
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from benchmarks.timing import print_table
from tensortide import Client
from tensortide.config.root import parse_config
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.indexer import Indexer
from tensortide.stream import Stream

K, TESTED_WINDOWS, WEEK = 10, 10, 604_800
Recommend = Callable[[str], list[str]]


def streams(data: Path) -> Iterator[tuple[str, pl.DataFrame]]:
    def read(name: str) -> pl.DataFrame:
        return pl.read_csv(data / name, infer_schema=False, null_values="NA")

    def pairs(rows: pl.DataFrame, user: str, item: str, time: str) -> pl.DataFrame:
        seconds = pl.col(time).str.to_datetime(time_zone="UTC").dt.epoch("s")
        return rows.select(user=user, item=item, step=seconds // WEEK).drop_nulls()

    sales = read("online-retail.csv.gz").filter(pl.col("Quantity").cast(int) > 0)
    yield "online retail", pairs(sales, "CustomerID", "StockCode", "InvoiceDate")
    yield "planes, destinations", pairs(read("nycflights13.csv.gz"), "tailnum", "dest", "time_hour")
    trips = read("bay-area-bikeshare-2014.csv.gz")
    yield "bicycles, stations", pairs(trips, "bike_id", "end_terminal", "start_date")
    ratings = read("movielens-small.csv.gz")
    year = pl.col("timestamp").cast(int) // (52 * WEEK)
    yield "MovieLens, yearly", ratings.select(user="userId", item="movieId", step=year)


def precisions(rows: pl.DataFrame) -> dict[str, float]:
    events_table = {"modes": ["user", "item"], "time": "step", "window": "1"}
    config = parse_config({"name": "benchmark", "events": events_table})
    stream, indexer = Stream(config), Indexer(config)
    windows = list(ColumnReader(config).read(rows)[0].by_window())
    hits: dict[str, list[float]] = {}
    for number, (step, events) in enumerate(windows):
        if number >= len(windows) - TESTED_WINDOWS:
            past = rows.filter(pl.col("step") < step)
            seen = _items_by_user(past)
            firsts = {
                user: items - seen[user]
                for user, items in _items_by_user(rows.filter(pl.col("step") == step)).items()
                if user in seen and items - seen[user]
            }
            for name, recommend in _methods(Client.from_state(stream.state), past, seen):
                found = (len(new.intersection(recommend(user))) / K for user, new in firsts.items())
                hits.setdefault(name, []).extend(found)
        stream.apply(indexer.index(events))
    return {name: float(np.mean(shares)) for name, shares in hits.items()} | {
        "cases": len(hits["top"])
    }


def _items_by_user(rows: pl.DataFrame) -> dict[str, set[str]]:
    return {user: set(items) for user, items in rows.group_by("user").agg("item").iter_rows()}


def _methods(
    client: Client, past: pl.DataFrame, seen: dict[str, set[str]]
) -> Iterator[tuple[str, Recommend]]:
    yield "top", lambda user: client.top("item", {"user": user}, K, exclude_seen=True).ids
    yield (
        "top by prediction",
        lambda user: client.top("item", {"user": user}, K, deny=seen[user]).ids,
    )
    latest = past.filter(pl.col("step") == pl.col("step").max())
    popular = latest["item"].value_counts().sort("count", "item", descending=True)["item"].to_list()
    yield "popular last window", lambda user: [i for i in popular if i not in seen[user]][:K]
    if find_spec("implicit"):
        yield "implicit", _implicit(past)


def _implicit(past: pl.DataFrame) -> Recommend:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    users, user_rows = np.unique(past["user"].to_numpy().astype(str), return_inverse=True)
    items, item_rows = np.unique(past["item"].to_numpy().astype(str), return_inverse=True)
    counts = csr_matrix((np.ones(len(past), np.float32), (user_rows, item_rows)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=32, random_state=0)
        model.fit(counts, show_progress=False)
    best, _ = model.recommend(np.arange(len(users)), counts, N=K)
    return lambda user: items[best[users.searchsorted(user)]].tolist()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_known_args(argv)[0].data
    results = {name: precisions(rows) for name, rows in streams(data)}
    header = ["Stream", *results["online retail"]]
    print_table("Precision@10", header, ([name, *row.values()] for name, row in results.items()))


if __name__ == "__main__":
    main()
