"""The partials interface, computed by the workers."""

import dataclasses
import secrets
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import numpy as np

from tensortide.backends.cpu import CpuWorkspace, HeldRows
from tensortide.backends.interface import Reduction, Update, Workspace
from tensortide.backends.parts import Share, join_sums, join_update
from tensortide.config.pipeline import PipelineConfig
from tensortide.tensor.entries import Block, Entries
from tensortide.tensor.partitioning import Part
from tensortide_services.protocol.manifest import ShardLayout
from tensortide_services.protocol.shards import ShardIndex, build_shards
from tensortide_services.protocol.work import PassRequest, PassResult, Shard


class Workers(Protocol):
    def live_partitions(self) -> list[int]: ...

    def send_shard(self, partition: int, shard: Shard) -> None: ...

    def ask(
        self, requests: dict[int, PassRequest], shard_of: Callable[[int], Shard]
    ) -> list[PassResult]: ...


class WorkerBackend:
    """Sends the shards of whatever a solver opens, unless the partitioner already has."""

    def __init__(self, workers: Workers, config: PipelineConfig) -> None:
        self.workers, self.config = workers, config
        self.finished: dict[int, list[str]] = defaultdict(list)
        """By partition, the data sets whose end the next request reports."""
        self._sent: tuple[Entries, ShardLayout] | None = None

    @contextmanager
    def with_sent_shards(self, entries: Entries, layout: ShardLayout | None) -> Iterator[None]:
        self._sent = (entries, layout) if layout else None
        try:
            yield
        finally:
            self._sent = None
            if layout:
                self._finish(layout)

    def open(self, entries: Entries) -> Workspace:
        if self._sent and entries is self._sent[0]:
            return WorkerWorkspace(self, *self._sent)
        if len(entries.values) < self.config.local_below:
            return CpuWorkspace(entries)
        layout = ShardLayout(
            secrets.token_hex(8), self.workers.live_partitions(), self.config.partitioning, {}
        )
        workspace = WorkerWorkspace(self, entries, layout)
        weakref.finalize(workspace, self._finish, layout)
        return workspace

    def _finish(self, layout: ShardLayout) -> None:
        for partition in layout.partitions:
            self.finished[partition].append(layout.dataset)


class WorkerWorkspace(HeldRows):
    def __init__(self, backend: WorkerBackend, entries: Entries, layout: ShardLayout) -> None:
        super().__init__(len(entries.rows))
        self._backend, self._entries, self._layout = backend, entries, layout

    def sums(self, mode: int, reduction: Reduction) -> np.ndarray:
        parts, answers = self._round(mode, reduction, None)
        shares = [Share(answer.whole, answer.pieces) for answer in answers]
        return join_sums(parts, shares, len(self._rows[mode]))

    def update(self, mode: int, update: Update) -> np.ndarray:
        own, prior = self._rows[mode], self._priors[mode]
        parts, answers = self._round(mode, update, prior)
        for part, answer in zip(parts, answers, strict=True):
            if answer.rows is not None:
                own[part.whole.slices] = answer.rows
        shares = [Share(answer.whole, answer.pieces) for answer in answers]
        return join_update(update, parts, shares, own, prior)

    def _round(
        self, mode: int, step: Any, prior: np.ndarray | None
    ) -> tuple[list[Part], list[PassResult]]:
        workers, modes = self._backend.workers, self._layout.modes
        if mode not in modes:
            modes[mode] = []
            for index, shard in self._shards(mode):
                modes[mode].append(index)
                workers.send_shard(index.partition, shard)
        requests = {
            index.partition: self._request(mode, index, step, prior) for index in modes[mode]
        }
        shards = cache(lambda: {index.partition: shard for index, shard in self._shards(mode)})
        answers = workers.ask(requests, lambda partition: shards()[partition])
        return [Part(_slices_only(r.whole), _slices_only(r.pieces)) for r in modes[mode]], answers

    def _shards(self, mode: int) -> Iterator[tuple[ShardIndex, Shard]]:
        layout = self._layout
        return build_shards(self._entries, layout.dataset, mode, layout.partitions, layout.method)

    def _request(
        self, mode: int, index: ShardIndex, step: Any, prior: np.ndarray | None
    ) -> PassRequest:
        others = zip(self._others(mode), index.others, strict=True)
        return PassRequest(
            id=secrets.token_hex(8),
            dataset=self._layout.dataset,
            mode=mode,
            step=type(step).__name__,
            fields={field.name: getattr(step, field.name) for field in dataclasses.fields(step)},
            others=[rows.take(needed, axis=0) for rows, needed in others],
            own=self._rows[mode].take(np.concatenate([index.whole, index.pieces]), axis=0),
            prior=None if prior is None else prior[index.whole[index.whole < len(prior)]],
            finished=self._backend.finished.pop(index.partition, []),
        )


def _slices_only(slices: np.ndarray) -> Block:
    """A block without its entries, which joining does not read."""
    nothing = np.empty(0)
    return Block(slices.astype(np.int64), nothing, nothing, nothing, nothing)
