"""The wire format: versions, chunks and arbitrary bytes."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortide.errors import BadMessage
from tensortide.sharding.codec import decode
from tensortide_services.protocol.chunks import MESSAGE_BYTES, Reassembler, split
from tensortide_services.protocol.reports import Reports
from tensortide_services.protocol.work import Answer, Heartbeat, Packets, Round

KINDS = Reports | Packets | Round | Answer | Heartbeat


@given(st.binary(max_size=60))
def test_arbitrary_bytes_give_no_message(data):
    header = split(b"x")[0][:-1]
    with pytest.raises(BadMessage):
        decode(Reassembler().add(header + data), KINDS)
    with suppress(BadMessage):
        assert Reassembler().add(data) is None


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
