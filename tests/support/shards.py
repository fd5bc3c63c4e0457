"""Shards in this process, reached through the wire format."""

import numpy as np

from tensortide.backends.cpu import CpuBackend
from tensortide.sharding.batch import deal_out
from tensortide.sharding.coordinator import index_shards
from tensortide.sharding.packets import pack
from tensortide.sharding.rounds import Rounds
from tensortide.sharding.shard import Shard
from tensortide.sharding.transport import LocalTransport
from tensortide.tensor.entries import gather_entries


class RecordingTransport(LocalTransport):
    def __init__(self, shards):
        super().__init__(shards)
        self.sent, self.received = [], []

    def ask(self, shared, own):
        replies = super().ask(shared, own)
        self.sent.append(len(shared) + sum(map(len, own.values())))
        self.received.append(sum(map(len, replies.values())))
        return replies


def on_shards(entries, shards=3, transport=LocalTransport, backend=CpuBackend):
    rounds = Rounds(transport([Shard([], backend()) for _ in range(shards)]))
    return deal_out(entries, rounds, range(shards))


def fit_on_shards(model, coords, values, shards=3, transport=LocalTransport):
    entries = gather_entries(coords, values, model.settings.merge, model.settings.dtype)
    return model.fit_entries(on_shards(entries, shards, transport))


def forward(events, routing, config, partitioners=3):
    """The shards of events that several partitioners have read, each a random part."""
    packets = [[] for _ in range(routing.shards)]
    readers = np.random.default_rng(len(events)).integers(partitioners, size=len(events))
    for reader in range(partitioners):
        for _, part in events[readers == reader].by_window():
            for shard, packet in pack(part, routing, config).items():
                packets[shard].append(packet)
    return [Shard(own, CpuBackend()) for own in packets]


def index_on_shards(indexer, events, routing, config, transport=LocalTransport):
    return index_shards(indexer, transport(forward(events, routing, config)), routing.shards)
