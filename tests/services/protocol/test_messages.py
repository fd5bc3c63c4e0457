"""The wire format: round trips, versions and fuzzing."""

from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortide.backends.cpu import CpuBackend
from tensortide.ingest.events.indexer import Window
from tensortide.state.schema.pipeline import Checkpoint, Cursor, Refusal
from tensortide.tensor.entries import gather_entries
from tensortide_services.protocol.chunks import MESSAGE_BYTES, BadMessage, Reassembler, split
from tensortide_services.protocol.codec import decode, encode
from tensortide_services.protocol.manifest import Manifest, ShardLayout
from tensortide_services.protocol.shards import build_shards
from tensortide_services.protocol.work import CacheMiss, Heartbeat, PassRequest, PassResult, Shard
from tensortide_services.worker.executor import Executor

KINDS = Manifest | Shard | PassRequest | PassResult | CacheMiss | Heartbeat


@pytest.fixture(scope="module")
def samples():
    entries = gather_entries(np.array([[0, 1, 0], [2, 0, 0]]), np.ones(2), "sum", "f8")
    [(index, shard)] = build_shards(entries, "d", 0, [0], "mtp")
    checkpoint = Checkpoint("b", "cluster", 10, [Cursor(1, 2, 0)], Refusal(20, "why"))
    window = Window(entries, [["ü", "7"], []], [10], 2, 0)
    rows = np.ones((2, 8))
    return [
        Manifest("a", checkpoint, "s", 1, window, ShardLayout("d", [0], "mtp", {0: [index]})),
        shard,
        PassRequest(
            "r", "d", 0, "Step", {"plan": rows, "n": 3}, [rows, rows[:1]], rows, None, ["c"]
        ),
        PassResult("r", rows.T, None, rows[:0]),
        Heartbeat("w", [1]),
    ]


def test_messages_come_back_as_they_were_sent(samples):
    for message in samples:
        assert encode(decode(encode(message), KINDS)) == encode(message)
    answer = decode(encode(samples[3]), KINDS)
    np.testing.assert_array_equal(answer.whole, samples[3].whole, strict=True)


def test_damaged_messages_are_refused_or_stay_well_formed(samples):
    rng, refused = np.random.default_rng(0), 0
    executor = Executor(CpuBackend())
    for message in samples * 4000:
        data = bytearray(encode(message))
        for position in rng.integers(len(data), size=rng.integers(1, 4)):
            data[position : position + rng.choice([0, 1, 1, 1, 9])] = rng.bytes(1)
        try:
            found = decode(bytes(data), KINDS)
            if isinstance(found, Shard):
                executor.keep(0, found)
        except BadMessage:
            refused += 1
    assert refused > 10_000


@given(st.binary(max_size=60))
def test_arbitrary_bytes_give_no_message(data):
    header = split(b"x")[0][:-1]
    with pytest.raises(BadMessage):
        decode(Reassembler().add(header + data), KINDS)
    with suppress(BadMessage):
        assert Reassembler().add(data) is None


def test_a_shard_that_would_index_past_its_rows_is_refused(samples):
    fields = {"type": "Shard", **msgspec.structs.asdict(samples[1]), "sizes": [1, 1]}
    with pytest.raises(BadMessage, match="out of range"):
        decode(encode(fields), KINDS)


def test_an_unknown_format_version_is_refused():
    [chunk] = split(b"message")
    with pytest.raises(BadMessage, match="format version 99"):
        Reassembler().add(chunk[:4] + bytes([99]) + chunk[5:])


def test_chunks_fit_a_broker_with_default_settings():
    chunks = split(bytes(3 * MESSAGE_BYTES + 1))
    assert len(chunks) == 4
    assert max(map(len, chunks)) < 1_000_000


@given(st.lists(st.binary(min_size=9), min_size=2, max_size=3), st.randoms())
def test_senders_may_interleave_and_a_message_with_a_hole_is_dropped(texts, rng):
    senders = [split(text, 4) for text in texts]
    del senders[0][rng.randrange(len(senders[0]))]
    reassembler, found = Reassembler(), []
    while any(senders):
        found.append(reassembler.add(rng.choice([s for s in senders if s]).pop(0)))
    assert sorted(filter(None, found)) == sorted(texts[1:])
