"""Sending events to where they are learnt, and then telling the aggregator of them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from tensortide.ingest.events.batch import Events
from tensortide.sharding.packets import pack
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.protocol.checkpoint import OFFSET_BITS
from tensortide_services.protocol.reports import LogChanged, Pane, Plan, Report, Reports, SkipGap
from tensortide_services.protocol.work import Packets
from tensortide_services.runtime.outbox import Outbox
from tensortide_services.runtime.service import Service


class Forwarder:
    def __init__(self, service: Service, cluster: Cluster, resources: ExitStack) -> None:
        self._config, topics = service.config, cluster.topics
        self._to_workers, self._to_aggregator = (
            resources.enter_context(closing(Outbox(service, cluster, topic, group)))
            for topic, group in [(topics.work, "workers"), (topics.partials, "aggregator")]
        )
        self._packets: dict[int, dict[int, bytes]] = defaultdict(dict)

    def add(self, plan: Plan, source: int, pane: Pane, events: Events) -> None:
        placed = replace(events, sources=events.sources | source << OFFSET_BITS)
        packets = pack(placed, plan.routing, self._config)
        if plan.routing is None:
            pane.packet = packets[0]
            return
        pane.shards = list(packets)
        for shard, packet in packets.items():
            self._packets[plan.work_partitions[shard]][pane.id] = packet

    def send(
        self, epoch: str, reports: list[Report], first_source: int, is_current: Callable[[], bool]
    ) -> None:
        """The reports follow once Kafka has the packets, so that no request overtakes them."""
        while self._packets:
            partition, packets = self._packets.popitem()
            self._to_workers.send(partition, Packets(epoch, packets))
        if self._to_workers.drain(is_current):
            # Workers answer on the topic's first partitions.
            self._to_aggregator.send(-1 - first_source, Reports(epoch, reports))
            self._to_aggregator.drain(is_current)

    def discard(self) -> None:
        self._packets.clear()

    def tell(self, message: LogChanged | SkipGap) -> None:
        self._to_aggregator.send(0, message)
