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
from tensortide_services.messages.manifest import Layout
from tensortide_services.messages.shards import Reach, cut_shards
from tensortide_services.messages.work import Answer, Request, Shard


class Workers(Protocol):
    def live_lanes(self) -> list[int]: ...

    def ship(self, lane: int, shard: Shard) -> None: ...

    def ask(
        self, requests: dict[int, Request], shard_of: Callable[[int], Shard]
    ) -> list[Answer]: ...


class WorkerBackend:
    """Ships the shards of whatever a solver opens, unless the partitioner already has."""

    def __init__(self, workers: Workers, config: PipelineConfig) -> None:
        self.workers, self.config = workers, config
        self.finished: dict[int, list[str]] = defaultdict(list)
        """By lane, the data sets whose end the next request reports."""
        self._shipped: tuple[Entries, Layout] | None = None

    @contextmanager
    def with_shipped(self, entries: Entries, layout: Layout | None) -> Iterator[None]:
        self._shipped = (entries, layout) if layout else None
        try:
            yield
        finally:
            self._shipped = None
            if layout:
                self._finish(layout)

    def open(self, entries: Entries) -> Workspace:
        if self._shipped and entries is self._shipped[0]:
            return WorkerWorkspace(self, *self._shipped)
        if len(entries.values) < self.config.local_below:
            return CpuWorkspace(entries)
        layout = Layout(
            secrets.token_hex(8), self.workers.live_lanes(), self.config.partitioning, {}
        )
        workspace = WorkerWorkspace(self, entries, layout)
        weakref.finalize(workspace, self._finish, layout)
        return workspace

    def _finish(self, layout: Layout) -> None:
        for lane in layout.lanes:
            self.finished[lane].append(layout.dataset)


class WorkerWorkspace(HeldRows):
    def __init__(self, backend: WorkerBackend, entries: Entries, layout: Layout) -> None:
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
    ) -> tuple[list[Part], list[Answer]]:
        workers, modes = self._backend.workers, self._layout.modes
        if mode not in modes:
            modes[mode] = []
            for reach, shard in self._cut(mode):
                modes[mode].append(reach)
                workers.ship(reach.lane, shard)
        requests = {reach.lane: self._request(mode, reach, step, prior) for reach in modes[mode]}
        shards = cache(lambda: {reach.lane: shard for reach, shard in self._cut(mode)})
        answers = workers.ask(requests, lambda lane: shards()[lane])
        return [Part(_outline(r.whole), _outline(r.pieces)) for r in modes[mode]], answers

    def _cut(self, mode: int) -> Iterator[tuple[Reach, Shard]]:
        layout = self._layout
        return cut_shards(self._entries, layout.dataset, mode, layout.lanes, layout.method)

    def _request(self, mode: int, reach: Reach, step: Any, prior: np.ndarray | None) -> Request:
        others = zip(self._others(mode), reach.others, strict=True)
        return Request(
            id=secrets.token_hex(8),
            dataset=self._layout.dataset,
            mode=mode,
            step=type(step).__name__,
            fields={field.name: getattr(step, field.name) for field in dataclasses.fields(step)},
            others=[rows.take(needed, axis=0) for rows, needed in others],
            own=self._rows[mode].take(np.concatenate([reach.whole, reach.pieces]), axis=0),
            prior=None if prior is None else prior[reach.whole[reach.whole < len(prior)]],
            finished=self._backend.finished.pop(reach.lane, []),
        )


def _outline(slices: np.ndarray) -> Block:
    """A block without its entries, which joining does not read."""
    nothing = np.empty(0)
    return Block(slices.astype(np.int64), nothing, nothing, nothing, nothing)
