"""Windowing and replay, as properties of the window buffer."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortide.ingest.events.batch import Events
from tensortide.state.schema.pipeline import NEVER, Cursor
from tensortide_services.partitioner.window_buffer import FOREVER, WindowBuffer

# A log is a list of partitions, each a list of messages, each the times of its events.
messages = st.lists(st.integers(0, 80), min_size=1, max_size=3)
logs = st.lists(st.lists(messages, max_size=12), min_size=1, max_size=3)
tidy_logs = logs.map(lambda log: [sorted([time] for m in part for time in m) for part in log])
latenesses = st.sampled_from([0, 3, 25])


class Session:
    """A partitioner that commits each batch at once. Events are (partition, offset, row)."""

    def __init__(self, log, lateness):
        self.log, self.lateness = log, lateness
        self.batches = []
        self.checkpoint = [Cursor()] * len(log), NEVER
        self.waiting = 0
        self.restart()

    def commit(self):
        assert self.buffer.found_again == self.waited
        self.checkpoint = self.buffer.cursors(), self.buffer.closed
        self.waiting = self.buffer.waiting_events

    def restart(self):
        self.buffer, self.waited = WindowBuffer(*self.checkpoint), self.waiting
        self.positions = [cursor.replay for cursor in self.checkpoint[0]]

    def read(self, partition, count):
        offsets = range(len(self.log[partition]))[self.positions[partition] :][:count]
        rows = [(o, row, time) for o in offsets for row, time in enumerate(self.log[partition][o])]
        sources, numbers, times = np.array(rows, np.int64).reshape(-1, 3).T
        events = Events((), times, times // 10 * 10, numbers, sources)
        self.buffer.add(partition, events, (times - self.lateness) // 10 * 10)
        self.positions[partition] += len(offsets)
        self.buffer.advance(partition, self.positions[partition])

    def close_due(self, ignoring=()):
        while self.buffer.oldest < self.buffer.watermark(ignoring):
            name, parts = self.buffer.close_oldest()
            members = [
                (p, *e) for p, part in parts for e in zip(part.sources, part.values, strict=True)
            ]
            self.batches.append((name, sorted(members)))
            self.commit()

    def act_at_random(self, rng, unsteady):
        """With `unsteady`, partitions time out and a restart may bring another lateness."""
        partitions = range(len(self.log))
        for _ in range(40):
            self.read(rng.choice(partitions), rng.randint(1, 4))
            self.close_due([p for p in partitions if unsteady and rng.random() < 0.4])
            if not self.buffer.is_replaying and rng.random() < 0.3:
                self.commit()
            if rng.random() < 0.2:
                self.lateness = rng.choice([0, 3, 25]) if unsteady else self.lateness
                self.restart()

    def finish(self):
        for partition, part in enumerate(self.log):
            self.read(partition, len(part))
        self.close_due(ignoring=range(len(self.log)))
        assert (self.buffer.waiting_events, self.buffer.oldest) == (0, FOREVER)
        return self.batches


@settings(max_examples=150)
@given(logs, latenesses, st.randoms(use_true_random=True))
def test_neither_reading_order_nor_restarts_change_a_batch(log, lateness, rng):
    session = Session(log, lateness)
    session.act_at_random(rng, unsteady=False)
    assert session.finish() == Session(log, lateness).finish()


@settings(max_examples=300)
@given(logs, latenesses, st.randoms(use_true_random=True))
def test_each_event_is_closed_once_whatever_the_timeouts_restarts_and_lateness(log, lateness, rng):
    session = Session(log, lateness)
    session.act_at_random(rng, unsteady=True)
    closed = Counter(member for _, members in session.finish() for member in members)
    assert closed == Counter(
        (partition, offset, row)
        for partition, part in enumerate(log)
        for offset, message in enumerate(part)
        for row in range(len(message))
    )


@given(tidy_logs, latenesses, st.randoms(use_true_random=True))
def test_events_in_order_within_their_partitions_are_never_late(log, lateness, rng):
    session = Session(log, lateness)
    session.act_at_random(rng, unsteady=False)
    for name, members in session.finish():
        assert {log[p][offset][row] // 10 * 10 for p, offset, row in members} == {name}


def test_lateness_decides_whether_an_event_is_learnt_with_its_own_window():
    log = [[[1], [12], [2], [14], [3]]]
    batches = Session(log, lateness=3).finish()
    assert [(name, [offset for _, offset, _ in members]) for name, members in batches] == [
        (0, [0, 2]),
        (10, [1, 3, 4]),
    ]


@pytest.mark.parametrize(("before", "after"), [(1, 5), (5, 1)])
def test_a_restart_with_another_lateness_loses_and_doubles_nothing(before, after):
    session = Session([[[1], [10], [12], [9], [16]]], before)
    session.read(0, 5)
    session.close_due()
    session.lateness = after
    session.restart()
    offsets = [offset for _, members in session.finish() for _, offset, _ in members]
    assert sorted(offsets) == [0, 1, 2, 3, 4]


def test_the_events_of_one_message_may_be_in_any_order():
    batches = Session([[[25, 1, 12]]], lateness=0).finish()
    assert batches == [(0, [(0, 0, 1)]), (10, [(0, 0, 2)]), (20, [(0, 0, 0)])]


def test_a_window_that_trickles_in_is_held_in_few_pieces():
    session = Session([[[5]] * 2000], lateness=0)
    for _ in range(2000):
        session.read(0, 1)
    pieces = [events.sources for _, events in session.buffer.close_oldest().parts]
    assert len(pieces) < 32
    assert np.concatenate(pieces).tolist() == list(range(2000))
