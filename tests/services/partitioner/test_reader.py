"""With a consumer that, like Kafka's client when its queue is full, favours some partitions."""

from contextlib import closing
from unittest.mock import Mock

from confluent_kafka import Message

from support.deployment import config_with
from tensortide.state.schema.pipeline import Cursor
from tensortide.store.redis_store import RedisStore
from tensortide_services.partitioner import reader
from tensortide_services.partitioner.splitter import Splitter
from tensortide_services.protocol.watermark import TimeRules
from tensortide_services.runtime.message_decoder import MessageDecoder
from tensortide_services.runtime.service import Service

PARTITIONS, MESSAGES, PER_FETCH = 12, 1000, 100


class UnfairConsumer:
    def __init__(self, unreachable):
        self.offsets, self._unreachable, self._fetched = {}, unreachable, []

    def incremental_assign(self, places):
        self.offsets |= {place.partition: place.offset for place in places}

    def incremental_unassign(self, places):
        for place in places:
            del self.offsets[place.partition]

    def poll(self, _):
        unread = {n for n, at in self.offsets.items() if at < MESSAGES} - self._unreachable
        for partition in sorted(unread)[:4]:
            self.offsets[partition] += PER_FETCH
            for offset in range(self.offsets[partition] - PER_FETCH, self.offsets[partition]):
                value = b'{"user": 1, "item": 1, "t": %d}' % (1_700_000_000 + offset)
                self._fetched.append(Message("t", partition, offset, value=value))
        return self._fetched.pop(0) if self._fetched else None

    def consume(self, *_):
        messages, self._fetched = self._fetched, []
        return messages


def offsets_after_each_read(redis_url, monkeypatch, unreachable=frozenset()):
    monkeypatch.setattr(reader, "_EVENTS_TO_GO_ON_WITH", PER_FETCH)
    ends = [Mock(**{"result.return_value.offset": MESSAGES})] * PARTITIONS
    monkeypatch.setattr(reader, "ask_for_ends", lambda *_: ends)
    monkeypatch.setattr(reader, "wait", Mock())
    config = config_with(redis={"url": redis_url})
    service, rules = Service("partitioner", config), TimeRules.of(config)
    service.admin = None
    splitters = {
        ("shop.events", n): Splitter(n, Cursor("shop.events", "", n), [], {}, rules, Mock())
        for n in range(PARTITIONS)
    }
    with closing(RedisStore(config.redis, "unused")) as store:
        decoder, consumer = MessageDecoder(service, store), UnfairConsumer(unreachable)
        reading = reader.Reader(service, consumer, decoder, Mock(), splitters, Mock())
        reading.confirm_ends(1.0, 0)
        history = []
        for _ in range(50):
            reading.read(set(splitters), 0)
            history.append([splitter.offset for splitter in splitters.values()])
    return history


def test_a_backlog_is_read_evenly(redis_url, monkeypatch):
    history = offsets_after_each_read(redis_url, monkeypatch)
    assert history[-1] == [MESSAGES] * PARTITIONS
    assert max(max(offsets) - min(offsets) for offsets in history) <= 3 * PER_FETCH


def test_partitions_that_cannot_be_read_hold_up_no_others(redis_url, monkeypatch):
    history = offsets_after_each_read(redis_url, monkeypatch, {0, 1, 2, 3, 4})
    assert history[-1] == [0] * 5 + [MESSAGES] * 7
