"""Real streams of users and items, and the cases on which their rankings are scored."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from tensortide.evaluation.rankings import ndcg

ITEMS, USERS_PER_WINDOW = 3000, 400
TESTED_WINDOWS, TUNING_WINDOWS, FEWEST_USERS = 10, 3, 20
DEVELOPMENT = ("online-retail", "movietweetings", "tmall", "amazon-grocery", "complete-journey")
HELD_OUT = (
    "movielens-100k",
    "lastfm-tags",
    "college-messages",
    "bitcoin-otc",
    "enron",
    "movielens-small",
)
TASKS = ("new items", "all items", "new users")
_DAYS = {"amazon-grocery": 30, "lastfm-tags": 30, "bitcoin-otc": 30, "movielens-small": 180}


class Cases(NamedTuple):
    users: np.ndarray
    wanted: list[np.ndarray]
    """For each user, the items that count as hits."""


class Interactions:
    """Users and items are numbered in the order in which they first occur."""

    def __init__(self, folders: list[Path], name: str, days: int | None = None) -> None:
        rows = _read(folders, name)
        commonest = rows["item"].value_counts().sort("count", "item", descending=True)["item"]
        rows = rows.filter(pl.col("item").is_in(commonest.head(ITEMS).implode()))
        # Day 4 of Unix time is a Monday.
        step = (pl.col("time").dt.epoch("d") - 4) // (days or _DAYS.get(name, 7))
        rows = rows.sort("time", maintain_order=True).with_row_index()
        numbers = (
            pl.col("index").min().over(m).rank("dense").alias(m) - 1 for m in ("user", "item")
        )
        self.rows = rows.with_columns(*numbers, step=step)
        self.users, self.items, self.steps = (
            self.rows[column].to_numpy().astype(np.int64) for column in ("user", "item", "step")
        )
        busy = self.rows.group_by("step").agg(pl.col("user").n_unique())
        steps = sorted(busy.filter(pl.col("user") >= FEWEST_USERS)["step"])
        self.tested = steps[-TESTED_WINDOWS:]
        self.tuning = steps[-TESTED_WINDOWS - TUNING_WINDOWS : -TESTED_WINDOWS]

    def counts(self, step: int, half_life: float = np.inf) -> csr_matrix:
        """Users by items, of the events before `step`."""
        past = slice(self.steps.searchsorted(step))
        weights = np.exp2((self.steps[past] - step + 1) / half_life).astype(np.float32)
        return csr_matrix((np.maximum(weights, 1e-20), (self.users[past], self.items[past])))

    def cases(self, step: int) -> dict[str, Cases]:
        """By task. An item that nobody has had yet is no hit."""
        seen = self.counts(step)
        now = (self.steps == step) & (self.items < seen.shape[1])
        users, items = self.users[now], self.items[now]
        is_known = users < seen.shape[0]
        is_new = is_known & (np.ravel(seen[np.where(is_known, users, 0), items]) == 0)
        found = {}
        for task, mask in zip(TASKS, (is_new, is_known, ~is_known), strict=True):
            chosen = np.random.default_rng(step).permutation(np.unique(users[mask]))
            chosen = np.sort(chosen[:USERS_PER_WINDOW])
            found[task] = Cases(chosen, [np.unique(items[mask & (users == u)]) for u in chosen])
        return found


def gains(lists: Iterable[np.ndarray], cases: Cases) -> list[float]:
    """Each case's NDCG."""
    return [ndcg(best, wanted) for best, wanted in zip(lists, cases.wanted, strict=True)]


def _read(folders: list[Path], name: str) -> pl.DataFrame:
    file, read = _READERS.get(name, (f"{name}.parquet", pl.read_parquet))
    return read(next(folder / file for folder in folders if (folder / file).exists()))


def _retail(path: Path) -> pl.DataFrame:
    rows = pl.read_csv(path, infer_schema=False, null_values="NA").select(
        user="CustomerID",
        item="StockCode",
        time=pl.col("InvoiceDate").str.to_datetime(time_zone="UTC"),
        value=pl.col("Quantity").cast(float),
        country="Country",
        # Products of one range have neighbouring codes.
        category=pl.col("StockCode").str.head(3),
    )
    return rows.drop_nulls().filter(pl.col("value") > 0)


def _movietweetings(path: Path) -> pl.DataFrame:
    fields = pl.read_csv(path, has_header=False, separator=":", infer_schema=False)
    user, item, value, time = fields.columns[::2]
    return fields.select(
        user=user,
        item=item,
        time=pl.from_epoch(pl.col(time).cast(int)),
        value=pl.col(value).cast(float),
    )


def _bitcoin(path: Path) -> pl.DataFrame:
    return pl.read_parquet(path).select("time", user="source", item="destination")


def _enron(path: Path) -> pl.DataFrame:
    rows = pl.read_csv(path, try_parse_dates=True).select(user="from", item="to", time="Time")
    # Some mail is wrongly dated 1979.
    return rows.filter(pl.col("user") != pl.col("item"), pl.col("time").dt.year() > 1979)


def _movielens_small(path: Path) -> pl.DataFrame:
    return pl.read_csv(path).select(user="userId", item="movieId", time=pl.from_epoch("timestamp"))


_READERS: dict[str, tuple[str, Callable[[Path], pl.DataFrame]]] = {
    "online-retail": ("online-retail.csv.gz", _retail),
    "movietweetings": ("movietweetings-100k.dat.gz", _movietweetings),
    "bitcoin-otc": ("bitcoin-otc.parquet", _bitcoin),
    "enron": ("enron.csv.gz", _enron),
    "movielens-small": ("movielens-small.csv.gz", _movielens_small),
}
