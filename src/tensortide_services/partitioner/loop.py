"""The partitioner's loop: read the group's share of the sources as the aggregator's plan says."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from tensortide.errors import StoreUnavailableError, TensortideError
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.cluster import Cluster
from tensortide_services.kafka.message_columns import Place
from tensortide_services.kafka.offsets import EXACT_READING
from tensortide_services.kafka.sources import kafka_identity
from tensortide_services.partitioner.forwarder import Forwarder
from tensortide_services.partitioner.membership import Membership
from tensortide_services.partitioner.open_log_writer import OpenLogWriter
from tensortide_services.partitioner.reader import PREFETCHING, Reader, WrongLog
from tensortide_services.partitioner.splitter import Splitter
from tensortide_services.protocol.checkpoint import can_continue
from tensortide_services.protocol.reports import LogChanged, Pace, Plan, SkipGap, fingerprint
from tensortide_services.protocol.watermark import TimeRules
from tensortide_services.runtime.dead_letters import DeadLetters
from tensortide_services.runtime.lease import read_note
from tensortide_services.runtime.message_decoder import MessageDecoder
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service
from tensortide_services.runtime.throttle import Throttle

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
# An event ends a wait at once, but news from the aggregator does not. So a wait lasts for a part of
# the time for which nothing has happened, and stays under what the trigger takes for an outage.
_WAIT_PER_QUIET_SECOND, _LONGEST_WAIT = 0.1, 0.5
_AGGREGATOR = "the aggregator"


@dataclass
class GapPermit:
    """Outlives sessions, and lapses once the model has been taken up."""

    may_skip: bool
    _ongoing_epoch: str | None = None

    def note(self, pace: Pace) -> None:
        # An epoch from before this process began has not looked for a gap since.
        if self._ongoing_epoch is None:
            self._ongoing_epoch = "" if pace.is_replaying else pace.epoch
        self.may_skip &= pace.is_replaying or pace.epoch == self._ongoing_epoch


def run_partitioner(
    service: Service, cluster: Cluster, resources: ExitStack, permit: GapPermit
) -> None:
    partitioner = Partitioner(service, cluster, resources, permit)
    service.health.started = True
    while True:
        service.tick()
        partitioner.turn()


class Partitioner:
    def __init__(
        self, service: Service, cluster: Cluster, resources: ExitStack, permit: GapPermit
    ) -> None:
        config, keep = service.config, resources.enter_context
        self._service, self._permit = service, permit
        self._store = keep(closing(RedisStore(config.redis, config.name)))
        # Before joining, so that wrong settings do not disturb those at work.
        if head := self._store.head():
            can_continue(config, head)
        self._rules, self._decoder = TimeRules.of(config), MessageDecoder(service, self._store)
        self._kafka, self._settings = kafka_identity(service.admin, cluster), fingerprint(config)
        self._dead_letters = keep(closing(DeadLetters(service, cluster.topics.dead_letters)))
        self._forwarder = Forwarder(service, cluster, resources)
        wait = {"fetch.wait.max.ms": cluster.brokers.source_fetch_wait_ms}
        reading = EXACT_READING | PREFETCHING | wait
        self._consumer = keep(closing(new_consumer(config, "reader", reading)))
        self._membership = keep(closing(Membership(config, cluster.brokers)))
        keep(service.every(0, self._membership.poll))
        self._pace, self._polls, self._skips = Pace(), Throttle(_POLL_SECONDS), Throttle(0.5)
        self._quiet_since = time.monotonic()
        self._plan: Plan | None = None
        self._reader: Reader | None = None
        self._reading: tuple[str, frozenset[Place]] = "", frozenset()

    def turn(self) -> None:
        self._follow_aggregator()
        plan, held = self._plan, self._membership.held
        self._service.metrics(Metric.SOURCE_PARTITIONS).set(len(held))
        if plan and held and self._reading != (plan.epoch, held):
            self._begin(plan, held)
        if not (plan and held and self._reader and self._reader.splitters):
            self._service.metrics(Metric.LAG_MESSAGES).set(0)
            time.sleep(self._patience)
            return
        try:
            self._read(plan, self._reader)
        except WrongLog as fault:
            self._forwarder.tell(LogChanged(plan.epoch, fault.source, fault.rewritten_offset))
            # If the aggregator does not hear of it, a new reader ends the epoch all the same.
            self._reading = "", frozenset()
            self._service.sleep(1)

    @property
    def _patience(self) -> float:
        quiet = time.monotonic() - self._quiet_since
        return min(max(_WAIT_PER_QUIET_SECOND * quiet, _POLL_SECONDS), _LONGEST_WAIT)

    def _begin(self, plan: Plan, held: frozenset[Place]) -> None:
        if self._reader:
            self._reader.close()
        self._forwarder.discard()
        self._dead_letters.recall()
        splitters = {
            place: Splitter(
                source,
                cursor,
                [each for each in plan.waiting if each.source == source],
                self._dead_letters.dead_offsets(cursor),
                self._rules,
                partial(self._forwarder.add, plan, source),
            )
            for source, cursor in plan.cursors.items()
            if (place := (cursor.topic, cursor.partition)) in held
        }
        self._decoder.reload()
        self._decoder.identify_topics(plan.cursors.values())
        modes, metrics = len(self._service.config.events.modes), self._service.metrics
        share = len(splitters) / len(plan.cursors)
        open_log = OpenLogWriter(self._store.connection, plan.epoch, modes, metrics, share)
        self._reader = Reader(
            self._service, self._consumer, self._decoder, self._dead_letters, splitters, open_log
        )
        self._reading, self._quiet_since = (plan.epoch, held), time.monotonic()
        offsets = {f"{topic}:{n}": each.offset for (topic, n), each in splitters.items()}
        log.info("at work from offsets %s", offsets)

    def _read(self, plan: Plan, reader: Reader) -> None:
        splitters, pace = reader.splitters, self._pace
        taken_in = pace.offsets if pace.epoch == plan.epoch else {}
        offsets = {p: taken_in[s.source] for p, s in splitters.items() if s.source in taken_in}
        self._membership.commit_soon(offsets, pace.origin)
        most = self._service.config.pipeline.max_open_events // (2 * len(plan.cursors))
        wanted = {p for p, s in splitters.items() if s.has_room(offsets.get(p, 0), most)}
        if has_read := reader.read(wanted, self._patience):
            self._quiet_since = time.monotonic()
        self._follow_aggregator()
        reader.confirm_ends(self._pace.clock, 0 if has_read else _POLL_SECONDS)
        if reports := [report for each in splitters.values() if (report := each.report())]:
            with self._service.metrics.timing("ship"):
                self._dead_letters.flush()
                first = min(each.source for each in splitters.values())
                self._forwarder.send(plan.epoch, reports, first, partial(self._is_current, plan))

    def _is_current(self, plan: Plan) -> bool:
        self._follow_aggregator()
        return self._plan is plan

    def _follow_aggregator(self) -> None:
        if not self._polls.is_due():
            return
        try:
            obstacle = self._take_up(read_note(self._store.connection, Pace))
        except StoreUnavailableError as error:
            return self._service.health.wait_for("Redis", str(error))
        self._service.health.found("Redis")
        if obstacle:
            self._service.health.wait_for(_AGGREGATOR, obstacle)
        else:
            self._service.health.found(_AGGREGATOR)

    def _take_up(self, pace: Pace | None) -> str | None:
        """Says what is in the way, if anything is."""
        if pace is None:
            return "none is at work"
        if pace.kafka != self._kafka:
            return "the one at work uses another Kafka"
        if pace.gap and not self._permit.may_skip:
            raise TensortideError(pace.gap)
        if pace.gap and self._skips.is_due():
            self._forwarder.tell(SkipGap(pace.gap))
        if pace.says_more_than(self._pace):
            self._quiet_since = time.monotonic()
        self._pace = pace
        self._permit.note(pace)
        if not pace.epoch:
            self._plan = None
        elif self._plan is None or self._plan.epoch != pace.epoch:
            plan = read_note(self._store.connection, Plan)
            self._plan = plan if plan and plan.epoch == pace.epoch else None
            if self._plan and self._plan.settings != self._settings:
                self._plan = None
                return "its [events] or [model] differ"
        return None
