import dataclasses

import numpy as np
import pytest

from support.events import VALUED, configure, decode, listed
from tensortide.errors import BadMessage
from tensortide.ingest.events import ids
from tensortide.sharding.packets import pack, unpack
from tensortide.sharding.routing import plan_routing

TIMED = configure({"loss": "gaussian", "dtype": "float64"}, time_format="unix-s", **VALUED)


def some_events(values, count=400):
    rng = np.random.default_rng(0)
    names = ["a", "ü", "日本語", "x" * 1000, "7", *map(str, range(100, 130))]
    drawn = rng.choice(names, count), rng.integers(5, size=count), rng.integers(9999, size=count)
    rows = zip(*(column.tolist() for column in (*drawn, rng.choice(values, count))), strict=True)
    events = decode(TIMED, rows)
    return dataclasses.replace(events, sources=(events.sources // 99 % 3 << 48) + events.sources**2)


@pytest.mark.parametrize("values", [[1], [0, 255], [256, -1], [0.5], [0.1, 1e-300, 1e15]])
@pytest.mark.parametrize("distinct_from", [1, 2**16])
def test_events_arrive_as_they_were(values, distinct_from, monkeypatch):
    monkeypatch.setattr(ids, "_WORTH_DEDUPLICATING", distinct_from)
    events = some_events(values)
    for part in events, events[::50]:
        found = unpack(list(pack(part, plan_routing(4, "mtp"), TIMED).values()))
        order, expected = found.sources.argsort(), part.sources.argsort()
        assert listed(found[order]) == listed(part[expected])
        assert found.sources[order].tolist() == part.sources[expected].tolist()
        assert set(found.starts) == {0}


def test_a_counted_event_takes_little_more_than_its_ids():
    config = configure(time_format="unix-s")
    events = decode(config, [(100_000 + n, 1000 + n, n) for n in range(2000)])
    assert len(pack(events, None, config)[0]) < 15 * len(events)


def test_a_damaged_packet_is_refused_or_still_gives_events():
    [packet], refused = pack(some_events([0.1], 6), None, TIMED).values(), 0
    damaged = [packet[:size] for size in range(0, len(packet), 7)]
    damaged += [packet[:at] + b"\xff" + packet[at + 1 :] for at in range(len(packet))]
    for message in damaged:
        try:
            events = unpack([message])
        except BadMessage:
            refused += 1
        else:
            assert len(listed(events)) == 6
    assert refused > len(damaged) / 2
