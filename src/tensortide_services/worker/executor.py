"""A worker's shards and its answers, without Kafka."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from tensortide.backends.interface import Backend, Workspace
from tensortide.backends.passes import PASSES
from tensortide.kernels.rows import new_rows
from tensortide.tensor.entries import Entries
from tensortide_services.protocol.chunks import BadMessage
from tensortide_services.protocol.codec import as_array
from tensortide_services.protocol.work import CacheMiss, PassRequest, PassResult, Shard, Slices

# For shards that nobody calls finished, because their sender was replaced.
_UNUSED_SECONDS = 300


class _HeldShard:
    """The shard as two small batches, whose first mode is the one that it is grouped by."""

    def __init__(self, shard: Shard, backend: Backend) -> None:
        self.entries = shard.entries
        self._split = len(shard.whole.counts)
        self._shape = [self._split + len(shard.pieces.counts), *shard.sizes]
        self._dtype = shard.whole.values.dtype
        self._whole, self._pieces = (
            backend.open(_as_entries(slices, shard.sizes)) if len(slices.counts) else None
            for slices in (shard.whole, shard.pieces)
        )

    def answer(self, request: PassRequest, step: Any) -> PassResult:
        own, others = request.own, [_aligned(rows) for rows in request.others]
        if [len(rows) for rows in (own, *others)] != self._shape or own.dtype != self._dtype:
            raise BadMessage("the rows do not fit the shard")
        answer = PassResult(request.id, None, None, None)
        if self._pieces:
            _set_rows(self._pieces, own[self._split :], None, others)
            answer.pieces = self._pieces.sums(0, step)
        if self._whole:
            _set_rows(self._whole, own[: self._split], request.prior, others)
            if request.prior is None:
                answer.whole = self._whole.sums(0, step)
            else:
                answer.whole, answer.rows = self._whole.update(0, step), self._whole.rows(0)
        return answer


class Executor:
    def __init__(self, backend: Backend, clock: Callable[[], float] = time.monotonic) -> None:
        self._backend, self._clock = backend, clock
        self._datasets: dict[str, dict[tuple[int, int], _HeldShard]] = {}
        self._last_used: dict[str, float] = {}
        self.entries_computed = 0

    def keep(self, partition: int, shard: Shard) -> None:
        shards = self._datasets.setdefault(shard.dataset, {})
        shards[partition, shard.mode] = _HeldShard(shard, self._backend)
        self._last_used[shard.dataset] = self._clock()

    def answer(self, partition: int, request: PassRequest) -> PassResult | CacheMiss:
        self._forget(request.finished)
        shard = self._datasets.get(request.dataset, {}).get((partition, request.mode))
        if shard is None:
            return CacheMiss(request.id)
        answer = shard.answer(request, self._step(request))
        self._last_used[request.dataset] = self._clock()
        self.entries_computed += shard.entries
        return answer

    def forget_unused(self) -> None:
        limit = self._clock() - _UNUSED_SECONDS
        self._forget([dataset for dataset, used in self._last_used.items() if used < limit])

    def _forget(self, datasets: list[str]) -> None:
        for dataset in datasets:
            self._datasets.pop(dataset, None)
            self._last_used.pop(dataset, None)

    def _step(self, request: PassRequest) -> Any:
        if request.step not in PASSES:
            raise BadMessage(f"this release has no step {request.step!r}")
        try:
            return msgspec.convert(request.fields, PASSES[request.step], dec_hook=as_array)
        except msgspec.ValidationError as error:
            raise BadMessage(f"{request.step}: {error}") from None


def _as_entries(slices: Slices, sizes: list[int]) -> Entries:
    cells = np.empty((len(slices.values), 1 + len(sizes)), np.uint32)
    cells[:, 0] = np.repeat(np.arange(len(slices.counts), dtype=np.uint32), slices.counts)
    cells[:, 1:] = slices.indices
    return Entries(tuple(map(np.arange, (len(slices.counts), *sizes))), cells, slices.values)


def _set_rows(
    workspace: Workspace, own: np.ndarray, prior: np.ndarray | None, others: list[np.ndarray]
) -> None:
    workspace.set_rows(0, _aligned(own), prior)
    for mode, rows in enumerate(others, 1):
        workspace.set_rows(mode, rows)


def _aligned(rows: np.ndarray) -> np.ndarray:
    copy = new_rows(len(rows), rows.shape[1], rows.dtype)
    copy[:] = rows
    return copy
