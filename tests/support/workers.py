"""Workers in this process, reached through the wire format."""

from collections import defaultdict

import numpy as np

from tensortide.backends.cpu import CpuBackend
from tensortide_services.protocol.codec import decode, encode
from tensortide_services.protocol.work import CacheMiss, PassRequest, PassResult, Shard
from tensortide_services.worker.executor import Executor


class ForgetfulWorkers:
    """Every seventh request goes to a worker that has just been replaced."""

    def __init__(self, count):
        self.partitions, self.requests = list(range(count)), []
        self.executors = defaultdict(lambda: Executor(CpuBackend()))

    def live_partitions(self):
        return self.partitions

    def send_shard(self, partition, shard):
        self.executors[partition].keep(partition, decode(encode(shard), Shard))

    def ask(self, requests, shard_of):
        return [
            self._answer(partition, request, shard_of) for partition, request in requests.items()
        ]

    def _answer(self, partition, request, shard_of):
        self.requests.append((partition, request))
        if len(self.requests) % 7 == 0:
            del self.executors[partition]
        reply = self.executors[partition].answer(partition, decode(encode(request), PassRequest))
        if isinstance(reply, CacheMiss):
            self.send_shard(partition, shard_of(partition))
            reply = self.executors[partition].answer(
                partition, decode(encode(request), PassRequest)
            )
        return decode(encode(reply), PassResult)


def skewed_batch(rng, step, count=2000):
    sizes = [30 + 5 * step, 200, 2]
    coords = (rng.random((count, 3)) ** 3 * sizes).astype(int)
    coords[:, 2] = np.maximum(0, step - coords[:, 2])
    return coords, rng.integers(1, 5, count)
