"""A closed batch whose events are on the workers."""

import secrets
from collections.abc import Mapping

from tensortide_services.aggregator.exchange import Exchange
from tensortide_services.protocol.reports import Pane
from tensortide_services.protocol.work import Fetch, Release, Round, wrapped


class RemoteBatch:
    """The `Transport` of `tensortide.sharding`. Shards are numbered in the order of `workers`."""

    def __init__(
        self, exchange: Exchange, epoch: str, workers: dict[int, str], panes: list[Pane]
    ) -> None:
        self._exchange, self._epoch, self._workers = exchange, epoch, workers
        self._partitions = list(workers)
        self._panes: list[list[int]] = [[] for _ in workers]
        for pane in panes:
            for shard in pane.shards:
                self._panes[shard].append(pane.id)
        self._unopened = dict(enumerate(self._panes))

    def ask(self, shared: bytes, own: Mapping[int, bytes]) -> Mapping[int, memoryview]:
        round_id = secrets.token_hex(8)
        inline = self._exchange.share(round_id, wrapped(shared), len(own))
        requests = {
            self._partitions[n]: Round(
                round_id, self._epoch, self._unopened.pop(n, None), wrapped(own[n]), inline
            )
            for n in own
        }
        answers = self._exchange.ask(self._workers, round_id, requests)
        return {shard: answers[self._partitions[shard]][0].data for shard in own}

    def fetch(self) -> list[memoryview]:
        """The packets, for a batch that is too small to be worth rounds."""
        request_id = secrets.token_hex(8)
        requests = {
            partition: Fetch(request_id, self._epoch, panes)
            for partition, panes in zip(self._partitions, self._panes, strict=True)
            if panes
        }
        answers = self._exchange.ask(self._workers, request_id, requests)
        return [packet.data for packets in answers.values() for packet in packets]

    def release(self) -> None:
        for partition, panes in zip(self._partitions, self._panes, strict=True):
            self._exchange.send(partition, Release(self._epoch, panes))
