"""The partitioners' and the aggregator's decisions on logs in memory, with a clock of their own."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from tensortide.config.root import parse_config
from tensortide.ingest.events.batch import Events
from tensortide.state.schema.pipeline import Checkpoint
from tensortide_services.aggregator.epoch import Epoch
from tensortide_services.aggregator.resume import resume
from tensortide_services.kafka.sources import Log
from tensortide_services.partitioner.splitter import Splitter
from tensortide_services.protocol.reports import Reports
from tensortide_services.protocol.watermark import TimeRules

NOW = 1_800_000_000  # At 08:00 UTC.


class Simulation:
    """Each message is one event, of which only the time counts. Times are in seconds, or steps."""

    def __init__(self, partitions=2, window="1m", config=None, retention=np.inf, **pipeline):
        events = {"modes": ["u"], "time": "t", "window": window}
        self.config = config or parse_config({"name": "s", "events": events, "pipeline": pipeline})
        self._rules = TimeRules.of(self.config)
        self._unit = 1 if self._rules.calendar.counts_steps else 10**6
        self.logs = [[] for _ in range(partitions)]
        self.clock = NOW
        self.open_transactions = set()
        self.erased = set()
        self.dead = [{} for _ in self.logs]
        self.batches, self.closed, self.strays, self.rejected = [], [], [], 0
        """Each batch as a set of (partition, offset), and as the trigger gave it."""
        self.checkpoint, self.waited, self._learnt = Checkpoint("origin"), [], set()
        self._topic_id, self._retention = 0, retention
        self.restart()

    def send(self, times, partition=None):
        """Dealt to the partitions in turn, unless one is named. None is a bad message."""
        for number, time in enumerate(times):
            self.logs[number % len(self.logs) if partition is None else partition].append(time)

    def replace_logs(self):
        """As if the topic were made anew, and the gap skipped."""
        self.logs, self._topic_id = [[] for _ in self.logs], self._topic_id + 1
        self.erased = set()
        self.restart(skip_gap=True)
        self.checkpoint = self.epoch.checkpoint()

    def erase(self, places):
        """These events are left out from now on."""
        self.erased |= places
        self.restart()
        self.read_all()
        self.checkpoint = replace(self.checkpoint, to_replay=self.epoch.trigger.replayed)

    def restart(self, skip_gap=False):
        """Commit, if the last replay has ended, and begin an epoch from that."""
        if hasattr(self, "epoch") and not self.epoch.trigger.is_replaying:
            assert self.epoch.trigger.replayed == self.checkpoint.to_replay
            self.rejected += self.epoch.trigger.rejected
            self.checkpoint, self.waited = self.epoch.checkpoint(), self.epoch.trigger.open.ranges
        logs = [
            Log("t", str(self._topic_id), n, range(len(log))) for n, log in enumerate(self.logs)
        ]
        resumption = resume(self.checkpoint.cursors, self.waited, logs)
        assert skip_gap or not resumption.gaps
        self.epoch = Epoch(
            self.config, self.checkpoint, resumption, self.is_learnt, self._retention
        )
        self._offsets, self.messages_read = {}, 0
        self._splitters = [
            Splitter(
                n,
                cursor,
                [each for each in resumption.waiting if each.source == n],
                self.dead[n],
                self._rules,
                lambda pane, events: self._offsets.update({pane.id: events.sources.tolist()}),
            )
            for n, cursor in enumerate(resumption.cursors)
        ]

    def read(self, partition, messages=10**9, most_batches=10**9):
        splitter, log = self._splitters[partition], self.logs[partition]
        offsets = range(splitter.offset, min(len(log), splitter.offset + messages))
        if offsets:
            kept = (at for at in offsets if (partition, at) not in self.erased)
            good = np.array([offset for offset in kept if log[offset] is not None], np.int64)
            bad = [offset for offset in offsets if log[offset] is None and splitter.is_new(offset)]
            times = np.array([round(log[offset] * self._unit) for offset in good], np.int64)
            events = Events((), times, self._rules.calendar.starts(times), times, good)
            splitter.add(events, times, np.array(bad), offsets.stop, lambda at: (at, 0, 0))
            self.messages_read += len(offsets)
        self._report(most_batches)

    def read_all(self):
        while unread := [
            n for n, log in enumerate(self.logs) if self._splitters[n].offset < len(log)
        ]:
            for partition in unread:
                self.read(partition, 500)

    def wait(self, seconds, step=0.5):
        """Time passes, and the partitions are found to hold nothing more."""
        self.read_all()
        for _ in range(round(seconds / step)):
            self.clock += step
            for partition, splitter in enumerate(self._splitters):
                if partition not in self.open_transactions:
                    splitter.confirm_all_read(self.clock)
            self._report()

    def is_learnt(self, start):
        return start in self._learnt

    def learn(self, places, batch):
        self.batches.append(places)
        self.closed.append(batch)
        self._learnt.update(window.start for window in batch.windows)

    def open_places(self):
        windows = self.epoch.trigger.open.by_start.values()
        return {(p, at) for w in windows for p, pane in w.panes for at in self._offsets[pane.id]}

    def places_from(self, time):
        logs = enumerate(self.logs)
        return {(p, at) for p, log in logs for at, t in enumerate(log) if t and t >= time}

    def windows(self):
        """For each batch, its events by the start of their window."""
        start, unit = self._rules.calendar.start, self._unit
        return [
            Counter(start(round(self.logs[p][offset] * unit)) // unit for p, offset in batch)
            for batch in self.batches
        ]

    @property
    def applied(self):
        return sum(map(len, self.batches))

    def _report(self, most_batches=10**9):
        reports = [report for splitter in self._splitters if (report := splitter.report())]
        self.epoch.add(Reports(self.epoch.id, reports), self.clock, lambda pane: None)
        for _ in range(most_batches):
            if not (batch := self.epoch.trigger.next_batch()):
                return
            panes = [(p, pane) for window in batch.windows for p, pane in window.panes]
            events = {(p, at) for p, pane in panes for at in self._offsets.pop(pane.id, ())}
            self.rejected += sum(pane.dead for _, pane in panes)
            if batch.is_stray:
                self.strays.append(events)
            else:
                self.learn(events, batch)
