"""The topic that lists a model's erasures, so that they outlast a Redis that goes back."""

import logging
from collections.abc import Callable
from contextlib import closing
from itertools import chain

import msgspec
from confluent_kafka.admin import AdminClient

from tensortide.config.root import Config
from tensortide.erasure.tombstones import ErasureRecord, Offsets, bound_by, records_after
from tensortide.state.schema.erasure import ERASURES
from tensortide.stream import Stream
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.offsets import EXACT_READING, held_offsets, read_range
from tensortide_services.kafka.sources import Log, source_logs
from tensortide_services.kafka.writer import Writer

log = logging.getLogger(__name__)


class ErasureLog:
    """An erasure is written here before it is committed. For one claim of the model."""

    def __init__(
        self,
        config: Config,
        admin: AdminClient,
        cluster: Cluster,
        while_waiting: Callable[[], None],
    ) -> None:
        self._config, self._admin, self._cluster = config, admin, cluster
        self._topic, self._while_waiting = cluster.topics.erasures.name, while_waiting
        self._last: int | None = None

    def source_ends(self) -> Offsets:
        """By topic id and partition, the offset that its next message gets."""
        return {(each.topic_id, each.partition): each.held.stop for each in self._sources()}

    def reconcile(self, stream: Stream) -> bool:
        """Give the model the erasures that it lacks, and the topic those that it lacks. Returns
        whether the model has changed."""
        state, missed = stream.state, []
        if self._last is None:
            logged = self._read()
            self._last = max((each.number for each in logged), default=0)
            if missed := [each for each in logged if each.number > ERASURES.get(state, 0)]:
                log.warning("the model lacks erasures that %s lists; repeating them", self._topic)
                stream.erase_again(missed)
        has_bound = bound_by(state, self.source_ends)
        if (latest := ERASURES.get(state, 0)) > self._last:
            places = [(each.topic_id, each.partition) for each in self._sources()]
            with closing(Writer(self._config, self._while_waiting)) as writer:
                for record in records_after(state, self._last, places):
                    writer.write(self._topic, 0, msgspec.json.encode(record))
                writer.flush()
            self._last = latest
        return has_bound or bool(missed)

    def _read(self) -> list[ErasureRecord]:
        if not (offsets := held_offsets(self._admin, self._topic, 1)[0]):
            return []
        found = []
        with closing(new_consumer(self._config, "aggregator", EXACT_READING)) as consumer:
            pieces = read_range(consumer, self._topic, 0, offsets, self._while_waiting)
            for message in chain.from_iterable(pieces):
                try:
                    found.append(msgspec.json.decode(message.value() or b"", type=ErasureRecord))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    log.warning("offset %s of %s is no erasure", message.offset(), self._topic)
        return found

    def _sources(self) -> list[Log]:
        return source_logs(self._admin, self._cluster, self._config)
