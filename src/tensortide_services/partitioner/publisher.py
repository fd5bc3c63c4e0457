"""Turning closed batches into shards for the workers and manifests for the aggregator."""

import secrets
from collections.abc import Iterable
from contextlib import ExitStack, closing

from tensortide.errors import InputError
from tensortide.ingest.events.batch import Events, concatenate
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.state.schema.pipeline import Refusal
from tensortide_services.kafka.topics import Topics
from tensortide_services.partitioner.dead_letters import DeadLetters
from tensortide_services.partitioner.window_buffer import ClosedBatch
from tensortide_services.protocol.manifest import Manifest, ShardLayout
from tensortide_services.protocol.shards import build_shards
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.outbox import Outbox
from tensortide_services.runtime.service import Service


def index_batch(
    batch: ClosedBatch, indexer: Indexer, refusal: Refusal | None, dead_letters: DeadLetters
) -> Window | None:
    """The events that can be learnt, if there are any. The others become dead letters."""

    def reject(parts: list[tuple[int, Events]], reason: str, kind: str) -> None:
        for partition in {partition for partition, _ in parts}:
            events = concatenate([events for origin, events in parts if origin == partition])
            dead_letters.send_decoded(partition, events.sources, reason, kind)

    kept, expired = [], []
    for partition, events in batch.parts:
        if (is_expired := indexer.expired(events.starts)).any():
            expired.append((partition, events[is_expired]))
            events = events[~is_expired]
        if len(events):
            kept.append((partition, events))
    reject(expired, "its window is older than the time rows that the model retains", "expired")
    if refusal and refusal.batch == batch.name:
        reject(kept, refusal.reason, "refused")
    elif kept:
        try:
            return indexer.index(concatenate([events for _, events in kept]))
        except InputError as error:
            reject(kept, str(error), "refused")
    return None


class Publisher:
    def __init__(self, service: Service, topics: Topics, resources: ExitStack) -> None:
        self._metrics, self._config = service.metrics, service.config.pipeline
        self._work = resources.enter_context(closing(Outbox(service, topics.work, "workers")))
        windows = Outbox(service, topics.windows, "aggregator")
        self._windows = resources.enter_context(closing(windows))

    def send_shards(self, window: Window, partitions: list[int]) -> ShardLayout | None:
        """Returns once Kafka has them, so that no request overtakes its shard."""
        entries, method = window.entries.fetch(), self._config.partitioning
        if not partitions or len(entries.values) < self._config.local_below:
            return None
        layout, largest = ShardLayout(secrets.token_hex(8), partitions, method, {}), 0
        for mode in range(len(entries.rows)):
            for index, shard in build_shards(entries, layout.dataset, mode, partitions, method):
                layout.modes.setdefault(mode, []).append(index)
                largest = max(largest, shard.entries)
                self._work.send(index.partition, shard)
        self._work.drain()
        imbalance = largest * len(partitions) / len(entries.values)
        self._metrics(Metric.PARTITION_IMBALANCE_RATIO).set(imbalance)
        return layout

    def send_manifests(self, manifests: Iterable[Manifest]) -> None:
        for manifest in manifests:
            self._windows.send(0, manifest)

    def pump(self) -> bool:
        """True if no manifest is left waiting for the aggregator to read on."""
        return self._windows.pump()
