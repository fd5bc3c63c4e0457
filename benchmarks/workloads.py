"""The tensors that benchmarks run on. Real ones are read from a data folder."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

NETFLIX_SHAPE = (480_000, 18_000, 2_200)
DAY = 86_400


class Tensor(NamedTuple):
    """Distinct cells, with time last and every time step from 0 on in use."""

    coords: np.ndarray
    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.coords.max(axis=0) + 1)

    def batches(self, first: int = 10) -> Iterator["Tensor"]:
        """The first time steps together, then one at a time."""
        order = np.argsort(self.coords[:, -1], kind="stable")
        coords, values = self.coords[order], self.values[order]
        cuts = np.searchsorted(coords[:, -1], np.arange(first, self.shape[-1]))
        return map(Tensor, np.split(coords, cuts), np.split(values, cuts))


def zipf(nnz: int = 10_000_000, shape: tuple[int, ...] = NETFLIX_SHAPE, seed: int = 0) -> Tensor:
    """Each index drawn with probability ∝ rank^-0.8, then permuted; values 1 to 5."""
    rng = np.random.default_rng(seed)
    return _distinct(rng, np.column_stack([zipf_indices(rng, size, nnz) for size in shape]), shape)


def zipf_indices(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """The permutation depends on the size alone, so popular ids stay popular across calls."""
    ids, cumulative = _popularity(size)
    return rng.permutation(ids[cumulative.searchsorted(np.sort(rng.random(count)))])


@cache
def _popularity(size: int) -> tuple[np.ndarray, np.ndarray]:
    cumulative = np.cumsum(np.arange(1, size + 1) ** -0.8)
    return np.random.default_rng(size).permutation(size), cumulative / cumulative[-1]


def uniform(nnz: int = 10_000_000, shape: tuple[int, ...] = (50_000,) * 3, seed: int = 0) -> Tensor:
    rng = np.random.default_rng(seed)
    return _distinct(rng, rng.integers(shape, size=(nnz, len(shape))), shape)


def skewed(nnz: int, shape: tuple[int, ...], skew: float, seed: int = 0) -> Tensor:
    """Each index is ⌊size · u^skew⌋ for a uniform u, then permuted."""
    rng = np.random.default_rng(seed)
    columns = [rng.permutation(n)[(n * rng.random(nnz) ** skew).astype(int)] for n in shape]
    return _distinct(rng, np.column_stack(columns), shape)


def communities(rank: int, seed: int = 0) -> Tensor:
    """In `zipf`'s shape. Each component is 400 × 80 × 32 random ids, with noise of a tenth."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(rank):
        sizes = zip(NETFLIX_SHAPE, (400, 80, 32), strict=True)
        ids = [rng.choice(size, count, replace=False) for size, count in sizes]
        values = np.einsum("i,j,k", *(rng.uniform(0.5, 1.5, len(chosen)) for chosen in ids))
        cells = np.stack(np.meshgrid(*ids, indexing="ij"), axis=-1)
        parts.append((cells.reshape(-1, 3), rng.normal(values.ravel(), 0.1)))
    coords, values = map(np.concatenate, zip(*parts, strict=True))
    distinct = np.unique(np.ravel_multi_index(coords.T, NETFLIX_SHAPE), return_index=True)[1]
    distinct = rng.permutation(distinct)
    return Tensor(coords[distinct], values[distinct])


def _distinct(rng: np.random.Generator, coords: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    """The few cells drawn twice are dropped, as peers differ in what they do with them."""
    keys = np.sort(np.ravel_multi_index(coords.T, shape))
    keys = rng.permutation(keys[np.append(True, keys[1:] != keys[:-1])])
    values = rng.integers(1, 6, len(keys)).astype(np.float64)
    return Tensor(np.column_stack(np.unravel_index(keys, shape)), values)


def planted(seed: int = 0) -> tuple[Tensor, list[np.ndarray]]:
    """Poisson draws from a rank-20 model of 300 × 300 × 200, 3.2% dense, and that model.

    In each column a tenth of the entries are up to 100 times larger than the rest.
    """
    rng, rank = np.random.default_rng(seed), 20
    factors = []
    for size in (300, 300, 200):
        factor = rng.random((size, rank))
        for column in factor.T:
            column[rng.choice(size, size // 10, replace=False)] *= 100
        factors.append(factor / factor.sum(axis=0))
    means = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    total = 576_000.0
    for _ in range(20):
        total *= 576_000 / -np.expm1(-means * total / rank).sum()
    factors[-1] *= total / rank
    counts = rng.poisson(means * total / rank)
    return Tensor(np.argwhere(counts), counts[counts > 0].astype(np.float64)), factors


def flights(data: Path) -> Tensor:
    return _counts(_flight_rows(data), "dest", "carrier", "hour", "date")


def tails(data: Path) -> Tensor:
    return _counts(_flight_rows(data).drop_nulls("tailnum"), "tailnum", "dest", "date")


def _flight_rows(data: Path) -> pl.DataFrame:
    rows = pl.read_csv(data / "nycflights13.csv.gz", null_values="NA")
    return rows.with_columns(date=pl.date("year", "month", "day"))


def bikeshare(data: Path) -> Tensor:
    rows = pl.read_csv(data / "bay-area-bikeshare-2014.csv.gz")
    day = pl.col("start_date").str.slice(0, 10)
    return _counts(rows.with_columns(day=day), "start_terminal", "end_terminal", "day")


def enron(data: Path) -> Tensor:
    rows = pl.read_csv(data / "enron.csv.gz", try_parse_dates=True)
    return _counts(rows.with_columns(week=pl.col("Time").dt.truncate("1w")), "from", "to", "week")


def taxi(data: Path) -> Tensor:
    table = pl.read_csv(data / "nyc-taxi-od.tns.gz", has_header=False, separator=" ").to_numpy()
    return Tensor(np.ascontiguousarray(table[:, :3] - 1), table[:, 3].astype(np.float64))


def names(data: Path) -> Tensor:
    columns = ["state", "sex", "year", "name", "births"]
    rows = pl.read_csv(data / "ssa-names-by-state.csv.gz", has_header=False, new_columns=columns)
    return _counts(rows, "name", "state", "sex", "year", value=pl.col("births").sum())


def movielens(data: Path, days: int = 1) -> Tensor:
    return _ratings(pl.read_csv(data / "movielens-small.csv.gz"), days)


def movietweetings(data: Path, days: int = 1) -> Tensor:
    # The separator is "::", so every other field is empty.
    rows = pl.read_csv(data / "movietweetings-100k.dat.gz", has_header=False, separator=":")
    return _ratings(rows.select(rows.columns[::2]), days)


def _ratings(rows: pl.DataFrame, days: int) -> Tensor:
    rows.columns = ["user", "item", "rating", "time"]
    rows = rows.with_columns(step=pl.col("time") // (days * DAY))
    return _counts(rows, "user", "item", "step", value=pl.col("rating").last())


def _counts(rows: pl.DataFrame, *modes: str, value: pl.Expr | None = None) -> Tensor:
    """Ids are numbered as a stream would number them: by first time step, then in sorted order."""
    time = modes[-1]
    cells = rows.group_by(modes).agg(value=pl.len() if value is None else value).sort(modes)
    numbers = [pl.struct(first=pl.col(time).min().over(m), id=m).rank("dense") - 1 for m in modes]
    coords = cells.select(number.alias(m) for number, m in zip(numbers, modes, strict=True))
    return Tensor(
        np.ascontiguousarray(coords.to_numpy(), np.int64),
        cells["value"].to_numpy().astype(np.float64),
    )
