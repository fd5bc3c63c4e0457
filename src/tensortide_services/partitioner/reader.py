"""Reading this partitioner's sources during one epoch."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from itertools import filterfalse

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tensortide_services.kafka.message_columns import MessageColumns, Place
from tensortide_services.kafka.offsets import ask_for_ends, is_end
from tensortide_services.partitioner.open_log_writer import OpenLogWriter
from tensortide_services.partitioner.splitter import Splitter
from tensortide_services.runtime.dead_letters import DeadLetters
from tensortide_services.runtime.message_decoder import DecodedMessages, MessageDecoder
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle

_MESSAGES_PER_READ, _BYTES_PER_READ = 50_000, 2**24
# So many of the client's objects stay in cache through the passes over them.
_MESSAGES_AT_ONCE = 1024
_SIZE_STRIDE = 16
_GATHERING_SECONDS = 0.02
# A fetch has room for a megabyte of each.
_PARTITIONS_AT_ONCE = 4
# A fetch that finds nothing would hold up the next for its whole wait.
_EVENTS_TO_GO_ON_WITH = 200_000
# The client takes about 300 bytes for each message, and unpacks all of a compressed fetch at once.
PREFETCHING = {
    "fetch.max.bytes": _PARTITIONS_AT_ONCE * 2**20,
    # The client refuses a fetch below this, which for a consumer limits only its requests.
    "message.max.bytes": 2**20,
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 16_384,
}
_LOST_PLACE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION


class WrongLog(Exception):
    def __init__(self, source: int, rewritten_offset: int | None = None) -> None:
        self.source, self.rewritten_offset = source, rewritten_offset


class Reader:
    def __init__(
        self,
        service: Service,
        consumer: Consumer,
        decoder: MessageDecoder,
        dead_letters: DeadLetters,
        splitters: dict[Place, Splitter],
        open_log: OpenLogWriter,
    ) -> None:
        self._service, self._consumer, self._decoder = service, consumer, decoder
        self._dead_letters, self.splitters = dead_letters, splitters
        self._open_log, self._known_ends = open_log, dict[Place, int]()
        self._fetching: dict[Place, int] = {}
        """The offset that comes next from each assigned partition."""
        self._left_over = decoder.columns([])
        self._notices: list[Message] = []
        """Of errors and of partitions' ends. They count once the messages before them are split."""
        self._interrupted: Place | None = None
        """Where the last read ended. It gets one more, for what the client has fetched of it."""
        self._events_per_message = 0.0
        """In the last read. After one that brought nothing, no partition waits for another."""
        self._probes = Throttle(0.2)
        self._asked: tuple[float, list[Future]] = 0.0, []
        self._ends: dict[Place, tuple[int, float]] = {}

    def read(self, wanted: set[Place], seconds: float) -> bool:
        """Give the splitters what has arrived for these partitions. False if nothing came."""
        self._open_log.send_if_due()
        self._assign(wanted - self._ahead_in_backlog(wanted))
        messages = self._left_over or self._fetch(seconds)
        self._events_per_message = 0.0
        if messages:
            with self._service.metrics.timing("decode"):
                decoded = self._decoder.decode_first(messages)
            with self._service.metrics.timing("split"):
                self._split(messages, decoded)
            last = messages.place(decoded.taken - 1)
            self._interrupted = None if last == self._interrupted else last
            self._events_per_message = len(decoded.events) / decoded.taken
            if decoded.taken < len(messages):
                self._left_over = messages.after(decoded.taken)
                return True
            self._left_over = self._decoder.columns([])
        ends, self._notices = self._notices, []
        for end in ends:
            place, error = _place(end), end.error()
            if error and error.code() in _LOST_PLACE:
                raise WrongLog(self.splitters[place].source)
            if is_end(end):
                self._fetching[place] = max(self._fetching[place], end.offset() or 0)
                self.splitters[place].advance(end.offset() or 0)
        return bool(messages)

    def confirm_ends(self, clock: float, seconds: float) -> None:
        """Note which partitions have been read to where they ended after `clock` was seen.

        An answer that takes longer than `seconds` is left to a later call.
        """
        asked_at, answers = self._asked
        if not answers and clock > asked_at and self._probes.is_due():
            places = [TopicPartition(*place) for place in self.splitters]
            self._asked = asked_at, answers = clock, ask_for_ends(self._service.admin, places)
            wait(answers, seconds)
        if answers and all(answer.done() for answer in answers):
            self._note_ends(asked_at, answers)
            self._asked = asked_at, []
        for place, (end, moment) in list(self._ends.items()):
            splitter = self.splitters[place]
            if splitter.offset >= end and splitter.is_new(splitter.offset):
                splitter.confirm_all_read(moment)
                del self._ends[place]

    def close(self) -> None:
        self._assign(set())

    @property
    def _unread(self) -> int:
        """Messages, in all the partitions of this reader."""
        return sum(map(self._unread_of, self.splitters))

    def _ahead_in_backlog(self, places: set[Place]) -> set[Place]:
        """Those that wait while the partitions furthest behind in event time are read.

        No window closes before every partition has passed it, and the client, once its queue is
        full, keeps fetching the same few.
        """
        unread = {p: left for p in places if (left := self._unread_of(p))}
        kept, fetching = self._interrupted, self._fetching
        order = sorted(
            unread, key=lambda p: (p != kept, self.splitters[p].window, p not in fetching)
        )
        events = 0.0
        for count, place in enumerate(order, 1):
            events += unread[place] * self._events_per_message
            if count >= _PARTITIONS_AT_ONCE and events >= _EVENTS_TO_GO_ON_WITH:
                return set(order[count:])
        return set()

    def _unread_of(self, place: Place) -> int:
        return max(0, self._known_ends.get(place, 0) - self.splitters[place].offset)

    def _note_ends(self, moment: float, answers: list[Future]) -> None:
        health = self._service.health
        for place, answer in zip(self.splitters, answers, strict=True):
            try:
                end = answer.result().offset
            except KafkaException as error:
                return health.wait_for("the source topics", error.args[0].str())
            self._ends.setdefault(place, (end, moment))
            self._known_ends[place] = end
        health.found("the source topics")
        self._service.metrics(Metric.LAG_MESSAGES).set(self._unread)

    def _fetch(self, seconds: float) -> MessageColumns:
        if (first := self._consumer.poll(seconds)) is None:
            return self._decoder.columns([])
        return MessageColumns.joining(map(self._without_notices, self._gather(first)))

    def _gather(self, first: Message) -> Iterator[list[Message]]:
        deadline, size = time.monotonic() + _GATHERING_SECONDS, 0
        yield [first]
        for _ in range(_MESSAGES_PER_READ // _MESSAGES_AT_ONCE):
            some = self._consumer.consume(_MESSAGES_AT_ONCE, max(0, deadline - time.monotonic()))
            yield some
            size += _SIZE_STRIDE * sum(map(len, some[::_SIZE_STRIDE]))
            if len(some) < _MESSAGES_AT_ONCE or size >= _BYTES_PER_READ:
                return
            # The next messages then take the same memory.
            some.clear()

    def _without_notices(self, messages: list[Message]) -> MessageColumns:
        if notices := list(filter(Message.error, messages)):
            self._notices += notices
            messages = list(filterfalse(Message.error, messages))
        return self._decoder.columns(messages)

    def _assign(self, wanted: set[Place]) -> None:
        offsets = {place: self.splitters[place].offset for place in wanted}
        if dropped := {place for place, at in self._fetching.items() if offsets.get(place) != at}:
            self._consumer.incremental_unassign([TopicPartition(*place) for place in dropped])
            self._forget(dropped)
        if added := wanted - (self._fetching.keys() - dropped):
            self._consumer.incremental_assign([TopicPartition(*p, offsets[p]) for p in added])
        self._fetching = offsets

    def _forget(self, places: set[Place]) -> None:
        is_kept = np.ones(len(self._left_over), bool)
        for place, positions in self._left_over.by_place().items():
            is_kept[positions] = place not in places
        self._left_over = self._left_over.where(is_kept)
        self._notices = [notice for notice in self._notices if _place(notice) not in places]

    def _split(self, messages: MessageColumns, decoded: DecodedMessages) -> None:
        events, metrics = decoded.events, self._service.metrics
        offsets, origins = messages.offsets, messages.origins
        rejected: dict[Place, list[int]] = defaultdict(list)
        for reject, kind, count in decoded.refusals:
            place, offset = messages.place(reject.source), offsets.item(reject.source)
            if (splitter := self.splitters[place]).is_new(offset):
                self._dead_letters.send(
                    splitter.cursor, reject._replace(source=offset), kind, count
                )
                rejected[place] += [offset] * count

        event_origins = origins[events.sources]
        events = replace(events, sources=offsets[events.sources])
        for place, own in messages.by_place(decoded.taken).items():
            held, chosen = offsets[own], _selection(event_origins == origins[own[0]])
            splitter, stop = self.splitters[place], held.item(-1) + 1

            def identify(
                offset: int, own: np.ndarray = own, held: np.ndarray = held
            ) -> tuple[int, int, int]:
                return messages.identity(own.item(held.searchsorted(offset)))

            known = splitter.cursor.position.last_message
            if known and known[0] in held and identify(known[0]) != known:
                raise WrongLog(splitter.source, known[0])
            times = decoded.believed_times[chosen]
            part = events[chosen]
            splitter.add(part, times, np.sort(rejected[place]), stop, identify)
            self._open_log.add(splitter.source, part, self._unread * len(part) / len(own))
            self._fetching[place] = stop
        metrics(Metric.EVENTS_READ_TOTAL).inc(len(events))
        metrics(Metric.EVENTS_FILTERED_TOTAL).inc(decoded.filtered)


def _place(message: Message) -> Place:
    return message.topic() or "", message.partition() or 0


def _selection(mask: np.ndarray) -> np.ndarray | slice:
    """A slice if the positions have no gaps, which saves copying the events."""
    positions = mask.nonzero()[0]
    if len(positions) and positions[-1] - positions[0] + 1 == len(positions):
        return slice(positions[0], positions[-1] + 1)
    return positions
