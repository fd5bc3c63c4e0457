"""From the writer, through a real Redis, to a reader."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest

from support.deployment import config_with
from tensortide.config.connections import RedisConfig
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import encode_ids
from tensortide.query import open_events
from tensortide.query.first_rankings import FirstRankings
from tensortide.query.open_events import OpenLogFollower
from tensortide.query.ranking import Options
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING, Checkpoint, Cursor, Position
from tensortide.store import open_log
from tensortide.store.connection import Connection
from tensortide.stream import Stream
from tensortide_services.partitioner.open_log_writer import OpenLogWriter
from tensortide_services.runtime.metrics import Metrics


class Log:
    def __init__(self, connection):
        self.connection, self.follower = connection, OpenLogFollower(connection)
        self.stream = Stream(config_with())
        self.begin("first")

    def begin(self, epoch, basis="topics"):
        open_log.begin_open_log(self.connection, 1, epoch, basis, 0, 2)

    def write(self, first, users, items=None, epoch="first", start=0, unread=0):
        items = items or [f"i{n}" for n in range(first, first + len(users))]
        ids = tuple(encode_ids(pl.Series(column)) for column in (users, items))
        starts, offsets = np.full(len(users), start), first + np.arange(len(users))
        writer = OpenLogWriter(self.connection, epoch, 2, Metrics("partitioner", "shop"))
        writer.add(0, Events(ids, starts, starts, np.ones(len(users)), offsets), unread)
        writer.send_if_due()

    def read(self):
        self.follower.fetch()
        return self.follower.settle(self.stream.state)

    def items_of(self, user):
        return [event.ids[1] for event in self.read().of_ids(0, [user])]


@pytest.fixture
def log(redis_url, name):
    with closing(Connection(RedisConfig(redis_url), name)) as connection:
        yield Log(connection)


def test_a_replay_adds_only_what_is_new(log):
    log.write(0, ["ann", "bob", "ann"])
    assert log.items_of("ann") == ["i0", "i2"]
    log.begin("second")
    log.write(3, ["ann"])
    log.write(0, ["ann", "bob", "ann", "bob", "ann"], epoch="second")
    assert log.items_of("ann") == ["i0", "i2", "i4"]
    log.begin("third", "other topics")
    assert not len(log.read())


def test_thousands_of_small_reads_are_sent_after_a_wait(log):
    writer = OpenLogWriter(log.connection, "first", 2, Metrics("partitioner", "shop"))
    ids, zeros = (encode_ids(pl.Series(["ann"])),) * 2, np.zeros(1, np.int64)
    for offset in range(4500):
        writer.add(0, Events(ids, zeros, zeros, np.ones(1), zeros + offset), 0)
    writer.send_if_due()
    assert len(log.read()) == 4500


def test_ids_are_told_apart_by_their_text(log):
    # The first two have the same CRC-32.
    users = ["plumless", "buckeroo", "Zoë 🙂", "x" * 1024]
    log.write(0, users)
    assert [log.items_of(user) for user in users] == [["i0"], ["i1"], ["i2"], ["i3"]]


def test_a_reader_leaves_out_what_its_own_version_has_learnt(log):
    log.write(0, ["ann"] * 2, start=0)
    log.write(2, ["ann"] * 2, start=10)
    log.write(4, ["ann"], start=0)
    assert len(log.items_of("ann")) == 5
    state = log.stream.state
    CHECKPOINT.set(state, Checkpoint("", cursors=[Cursor("t", "id", 0, Position(4))]))
    WAITING.set(state, np.array([[0, 2, 3, 10, 10, 0]]))
    log.stream.count_rejected(2)
    assert log.items_of("ann") == ["i2", "i3", "i4"]
    # As after Redis has gone back.
    log.stream = Stream(config_with())
    assert len(log.items_of("ann")) == 5


def test_the_log_and_its_readers_keep_the_latest_within_a_bound(log, monkeypatch):
    most = 2**20
    monkeypatch.setattr(open_log, "MOST_BYTES", most)
    monkeypatch.setattr(open_events, "MOST_BYTES", most)
    monkeypatch.setattr(open_events, "_SEGMENT_BYTES", most // 4)
    for first in range(0, 100_000, 5000):
        log.write(first, [f"u{n}" for n in range(first, first + 5000)])
        assert sum(segment.size for segment in log.read().segments) < 1.3 * most
    assert log.items_of("u99999") == ["i99999"] and not log.items_of("u0")
    redis = log.connection.redis
    assert (
        most / 2
        < sum(map(redis.memory_usage, redis.keys(f"{log.connection.prefix}*")))
        < 1.5 * most
    )


def test_trimming_keeps_the_blocks_with_needed_offsets(log):
    for first in range(0, 40_000, 4000):
        log.write(first, [f"u{n}" for n in range(first, first + 4000)])

    def held():
        blocks = open_log.read_open_log(log.connection, open_log.LogPlace()).blocks
        return {offset for block in blocks for offset in block.records["offset"].tolist()}

    open_log.trim_open_log(log.connection, "past", 0, [[40_000]])
    assert len(held()) == 40_000
    open_log.trim_open_log(log.connection, "first", 0, [[5, 6, 20_000, 20_001, 39_999]])
    assert {5, 20_000, 39_999} <= held() and not {12_000, 30_000} & held()
    open_log.trim_open_log(log.connection, "first", 0, [[40_000]])
    assert not log.connection.redis.keys(f"{log.connection.prefix}open:*:*")


def test_a_follower_may_skip_to_the_latest(log):
    log.follower = OpenLogFollower(log.connection, 5000 * open_log.record_type(2).itemsize)
    for first in (0, 30_000):
        log.write(first, ["ann"] * 30_000)
        offsets = np.concatenate([each.records["offset"] for each in log.read().segments])
        assert 5000 <= len(offsets) < 10_000
        assert offsets.tolist() == list(range(first + 30_000))[-len(offsets) :]
    log.write(60_000, ["bob"])
    assert len(log.read()) == len(offsets) + 1


def test_a_backlog_and_a_cleared_log_get_nothing(log):
    log.write(0, ["ann"], unread=10**7)
    assert not len(log.read())
    log.write(1, ["ann"])
    assert len(log.read()) == 1
    open_log.clear_open_log(log.connection)
    log.write(2, ["ann"])
    assert not len(log.read()) and not log.connection.redis.keys(f"{log.connection.prefix}*")


def test_first_rankings_take_the_options_of_top(log):
    log.write(
        0, ["ann", "bob", "bob", "cy", "dee", "eve"], ["pan", "pan", "pot", "map", "map", "map"]
    )
    first, plain = (
        FirstRankings(log.stream.state, log.read()),
        Options(5, None, (), False, {}, "blend"),
    )

    def top(user, recent=(), **options):
        return first.top("item", {"user": user}, plain._replace(**options), recent).ids

    assert top("nobody") == ["map", "pan", "pot"]
    assert (
        top("ann", exclude_seen=True) == top("nobody", ["pan"], exclude_seen=True) == ["pot", "map"]
    )
    assert top("ann", allow=["map", "pot", "absent"], deny=["pot"]) == ["map"]
    each = first.top_each("item", "user", ["ann", "bob"], {}, plain._replace(exclude_seen=True))
    assert each.ids.tolist() == [["pot", "map"], ["map", None]]
