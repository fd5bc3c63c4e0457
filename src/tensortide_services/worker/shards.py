"""The packets that a worker holds and its answers, without Kafka."""

from collections import defaultdict

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.sharding.shard import Shard
from tensortide_services.protocol.work import Answer, Fetch, Packets, Release, Round, wrapped


class HeldShards:
    """Each partition of the work topic is a shard."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._packets: dict[tuple[int, str], dict[int, bytes]] = defaultdict(dict)
        self._shards: dict[int, Shard] = {}
        self.entries_computed = 0

    def keep(self, partition: int, packets: Packets) -> None:
        self._packets[partition, packets.epoch] |= packets.by_pane

    def has_shard(self, partition: int) -> bool:
        return partition in self._shards

    def drop_shard(self, partition: int) -> None:
        self._shards.pop(partition, None)

    def fetch(self, partition: int, request: Fetch) -> Answer:
        packets = self._find(partition, request.epoch, request.panes)
        return Answer(
            request.id, partition, None if packets is None else list(map(wrapped, packets))
        )

    def answer(self, partition: int, request: Round, shared: np.ndarray) -> Answer:
        if request.panes is not None:
            self.drop_shard(partition)
            if (packets := self._find(partition, request.epoch, request.panes)) is not None:
                self._shards[partition] = Shard(packets, self._backend)
        if (shard := self._shards.get(partition)) is None:
            return Answer(request.id, partition)
        before = shard.entries_computed
        reply = shard.answer(shared.data, request.own.data)
        self.entries_computed += shard.entries_computed - before
        return Answer(request.id, partition, [wrapped(reply)])

    def release(self, partition: int, release: Release) -> None:
        self._shards.clear()
        for ended in [key for key in self._packets if key[1] != release.epoch]:
            del self._packets[ended]
        for pane in release.panes:
            self._packets[partition, release.epoch].pop(pane, None)

    def _find(self, partition: int, epoch: str, panes: list[int]) -> list[bytes] | None:
        held = self._packets[partition, epoch]
        return [held[pane] for pane in panes] if held.keys() >= set(panes) else None
