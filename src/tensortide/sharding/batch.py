"""The `Batch` whose entries are on shards."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tensortide.backends.interface import Backend
from tensortide.kernels.balancing import gtp
from tensortide.sharding.blocks import solve_on_shards
from tensortide.sharding.calls import signature
from tensortide.sharding.fetching import join_sorted, sorted_part
from tensortide.sharding.messages import Call, Load, Revalue
from tensortide.sharding.placement import Placement
from tensortide.sharding.rounds import Rounds
from tensortide.sharding.workspace import ShardedWorkspace
from tensortide.tensor.entries import Entries, gather_entries
from tensortide.tensor.entry_functions import entry_function

_Result = TypeVar("_Result")


class ShardedBatch:
    """Whoever makes one tells the shards what its `number` stands for."""

    def __init__(self, rounds: Rounds, placement: Placement, nnz: int, dtype: DTypeLike) -> None:
        self._rounds, self._placement = rounds, placement
        self.rows, self.nnz, self.dtype = placement.rows, nnz, np.dtype(dtype)
        self.number = rounds.new_number(self, placement.shards)
        self.block_solver = partial(solve_on_shards, rounds, placement.shards)
        self._fetched: Entries | None = None
        self._numbers: dict[Callable, Any] = {}
        """Those that depend on the entries alone, so that asking again takes no round."""

    def open(self, backend: Backend) -> ShardedWorkspace:
        return ShardedWorkspace(self._rounds, self._placement, self.number)

    def add_up(self, function: Callable[..., _Result], *args: Any, **kwargs: Any) -> _Result:
        if function in self._numbers and not args:
            return self._numbers[function]
        total = self._placement.add(self.collect(function, *args))
        if isinstance(total, float) and not args:
            self._numbers[function] = total
        return total

    def collect(self, function: Callable[..., _Result], *args: Any, **kwargs: Any) -> list[_Result]:
        calls = {shard: self._call(function, args, shard) for shard in self._placement.shards}
        kind = signature(function.__module__, function.__name__).result
        return self._rounds.ask(calls, kind, copy=True)

    def revalued(
        self, function: Callable[..., np.ndarray], *args: Any, **kwargs: Any
    ) -> "ShardedBatch":
        return self._revalued(function, args, self.dtype)

    def astype(self, dtype: DTypeLike) -> "ShardedBatch":
        return self if self.dtype == dtype else self._revalued(_values, (), np.dtype(dtype))

    def fetch(self) -> Entries:
        if self._fetched is None:
            self._fetched = join_sorted(self._placement, self.collect(sorted_part), self.dtype)
        return self._fetched

    def beside(self, entries: Entries) -> "ShardedBatch":
        if entries is self._fetched:
            return self
        return deal_out(entries, self._rounds, self._placement.shards)

    def _revalued(self, function: Callable, args: tuple, dtype: np.dtype) -> "ShardedBatch":
        batch = ShardedBatch(self._rounds, self._placement, self.nnz, dtype)
        for shard in self._placement.shards:
            call = self._call(function, args, shard)
            self._rounds.tell(shard, Revalue(batch.number, call, dtype.name))
        return batch

    def _call(self, function: Callable, args: tuple, shard: int) -> Call:
        name = function.__module__, function.__name__
        return Call(self.number, name, self._placement.cut(args, shard))


def deal_out(entries: Entries, rounds: Rounds, shards: Sequence[int]) -> ShardedBatch:
    """Send entries of this process to the shards, by GTP over the mode with the most slices."""
    slices = entries.cells[:, np.argmax([len(rows) for rows in entries.rows])]
    counts = np.bincount(slices)
    is_heavy = counts > entries.nnz / len(shards) / 2
    owners = gtp(counts * ~is_heavy, len(shards)).take(slices)
    pieces = np.flatnonzero(is_heavy.take(slices))
    owners[pieces] = np.arange(len(pieces)) % len(shards)
    chosen = {shard: np.flatnonzero(owners == n) for n, shard in enumerate(shards)}
    parts = {shard: _part(entries, own) for shard, own in chosen.items() if len(own)}
    placement = Placement({shard: part.rows for shard, part in parts.items()})
    batch = ShardedBatch(rounds, placement, entries.nnz, entries.dtype)
    batch._fetched = entries
    for shard, part in parts.items():
        rounds.tell(shard, Load(batch.number, part))
    return batch


def _part(entries: Entries, chosen: np.ndarray) -> Entries:
    part = entries.select(chosen)
    return gather_entries(part.coords(), part.values, "sum", part.dtype)


@entry_function
def _values(entries: Entries) -> np.ndarray:
    return entries.values
