"""Which of a batch's slices each shard has."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensortide.kernels.slice_sums import add_rows
from tensortide.sharding.codec import require
from tensortide.tensor.entries import number_slices
from tensortide.tensor.entry_functions import BySlice


class Placement:
    def __init__(self, touched: Mapping[int, Sequence[np.ndarray]]) -> None:
        """For each shard that has entries, their `Entries.rows`."""
        self.shards = list(touched)
        self.places: dict[int, list[np.ndarray]] = {shard: [] for shard in touched}
        """For each shard and mode, the batch's number of each of the shard's slices."""
        rows, self._holders = [], []
        for parts in zip(*touched.values(), strict=True):
            (union,), cells = number_slices(np.concatenate(parts)[:, None])
            places = cells[:, 0].astype(np.intp)
            rows.append(union)
            self._holders.append(np.bincount(places))
            bounds = np.cumsum([len(part) for part in parts])
            for shard, own in zip(touched, np.split(places, bounds[:-1]), strict=True):
                self.places[shard].append(own)
        self.rows = tuple(rows)

    @cached_property
    def leading(self) -> int:
        """The mode with the most slices that are whole on one shard."""
        return int(np.argmax([np.count_nonzero(holders == 1) for holders in self._holders]))

    @cached_property
    def split(self) -> np.ndarray:
        """The leading mode's slices that are on several shards."""
        return np.flatnonzero(self._holders[self.leading] > 1)

    @cached_property
    def leading_slices(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each shard, its whole slices of the leading mode and its split ones."""
        is_split, result = self._holders[self.leading] > 1, {}
        for shard, places in self.places.items():
            own = places[self.leading]
            chosen = is_split.take(own)
            result[shard] = own[~chosen], own[chosen]
        return result

    @cached_property
    def common_modes(self) -> list[int]:
        """Those of which the shards need so much that all had better get all rows."""
        least = max(1.5, len(self.shards) / 4)
        modes = enumerate(self._holders)
        return [n for n, holders in modes if n != self.leading and holders.mean() >= least]

    def cut(self, value: Any, shard: int) -> Any:
        """An entry function's arguments as this shard needs them."""
        if isinstance(value, BySlice):
            return value.mode, rows_at(value.values, self.places[shard][value.mode])
        return (
            [self.cut(part, shard) for part in value] if isinstance(value, tuple | list) else value
        )

    def add(self, results: Sequence[Any]) -> Any:
        """The sum of an entry function's results from all shards."""
        first = results[0]
        if isinstance(first, BySlice):
            shape = len(self.rows[first.mode]), *first.values.shape[1:]
            total = np.zeros(shape, first.values.dtype)
            for (mode, values), places in zip(results, self.places.values(), strict=True):
                require(values.shape == (len(places[mode]), *shape[1:]), "wrong sums")
                add_rows(
                    total.reshape(len(total), -1), places[mode], values.reshape(len(values), -1)
                )
            return BySlice(first.mode, total)
        if isinstance(first, tuple | list):
            parts = map(self.add, zip(*results, strict=True))
            return getattr(first, "_make", type(first))(parts)
        return None if first is None else sum(results[1:], first)


def rows_at(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Those of the ascending places that `rows` is long enough to have."""
    return rows.take(places[: places.searchsorted(len(rows))], axis=0)
