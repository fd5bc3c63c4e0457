import io
import json
import random
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.events import VALUED, configure, decode, listed, message
from tensortide.core.limits import MAX_ARROW_BYTES, MAX_ARROW_ROWS, MAX_ID_BYTES, MAX_MESSAGE_BYTES
from tensortide.ingest.events.decoder import Decoder

GOOD = {"u": "a", "i": "b", "t": 5, "v": 2}
COUNTS = configure({"loss": "poisson"}, **VALUED)


def arrow(columns, write="write_ipc_stream", **options):
    batch = io.BytesIO()
    getattr(pl.DataFrame(columns), write)(batch, **options)
    return batch.getvalue()


def test_integers_and_their_text_are_one_id():
    ids = [7, "7", "007", 7.0, 10**40, "NA", " 7"]
    events = decode(configure(), [(u, "x", 0) for u in ids])
    assert events.ids[0].tolist() == ["7", "7", "007", "7", str(10**40), "NA", "7"]


def test_every_spelling_of_a_time_in_one_batch():
    spellings = [
        "2020-09-13T12:26:40Z",
        "2020-09-13T12:26:40.000000000z",
        "2020-09-13T14:26:40+02:00",
        "2020-09-13 07:26:40-05",
        "2020-09-13 12:26:40 UTC",
        "2020-09-13T08:26:40",
        "20200913T122640Z",
        "1600000000",
        *(1_600_000_000 * 1000**n for n in range(4)),
        1.6e9,
    ]
    config = configure(timezone="America/New_York")
    for order in (spellings, spellings[::-1]):
        assert set(decode(config, [("a", "b", t) for t in order]).times) == {1_600_000_000 * 10**6}


def test_wall_clock_times_around_a_change_of_the_clocks():
    config = configure(timezone="America/New_York")
    local = ["2013-03-10 02:30", "2013-11-03 01:30"]
    exact = ["2013-03-10T07:30Z", "2013-11-03T05:30Z"]
    assert listed(decode(config, [(1, 1, t) for t in local])) == listed(
        decode(config, [(1, 1, t) for t in exact])
    )


@pytest.mark.parametrize(
    ("settings", "time", "seconds"),
    [
        ({"time_format": "unix-ms"}, 5000, 5),
        ({"time_format": "%d/%m/%Y"}, "02/01/1970", 86_400),
        ({"time_format": "%Y%m%d"}, 19700102, 86_400),
        ({"window": "1y"}, 1971, 365 * 86_400),
    ],
)
def test_time_formats(settings, time, seconds):
    assert listed(decode(configure(**settings), [("a", "b", time)])) == [("a", "b", seconds, 1)]


@pytest.mark.parametrize("seconds", [1995, 19_786, 199_004, 200_105, 240_304])
def test_seconds_that_may_be_a_date_are_never_taken_for_one(seconds):
    events, rejects, _ = Decoder(configure()).decode([message(**GOOD | {"t": seconds})])
    assert not len(events)
    assert "need a time_format" in rejects[0].reason
    for config in (configure(time_format="unix-s"), configure(window="1h")):
        assert listed(decode(config, [("a", "b", seconds)])) == [("a", "b", seconds, 1)]


def test_other_fields_may_hold_anything():
    payload = b'{"u": 1, "i": 2, "t": 3, "x": ' + b"[" * 500 + b"]" * 500 + b"}"
    assert listed(Decoder(configure()).decode([payload]).events) == [("1", "2", 3, 1)]


def test_derived_modes_are_on_the_wall_clock():
    config = configure(modes=["hour(t)", "weekday(t)", "month(u)"], timezone="Asia/Tokyo")
    events = decode(config, [("2020-01-31T20:00Z", 0, "2024-01-07T23:00Z")])
    assert [ids.tolist() for ids in events.ids] == [["8"], ["Mon"], ["Feb"]]


@pytest.mark.parametrize(
    ("payload", "kind", "field", "words"),
    [
        (None, "tombstone", "", "tombstone"),
        (b"", "malformed", "", "not JSON"),
        (b'{"u": "a", ', "malformed", "", "not JSON"),
        (b'{"u": "\xff"}', "malformed", "", "not JSON"),
        (b"[1]", "malformed", "", "not a JSON object"),
        (message(**GOOD | {"v": float("nan")}), "missing", "v", "missing"),
        (b'{"x": ' + b"[" * 10**6, "malformed", "", "nested"),
        (message(**GOOD, x=" " * MAX_MESSAGE_BYTES), "malformed", "", "larger"),
        (b"\0\0\0\0\1abc", "malformed", "", "schema_registry"),
        (message(i="b", t=5, v=1), "missing", "u", "missing"),
        (message(**GOOD | {"i": None}), "missing", "i", "missing"),
        (message(**GOOD | {"u": {"id": 1}}), "invalid", "u", "not a string"),
        (message(**GOOD | {"u": ""}), "invalid", "u", "empty"),
        (message(**GOOD | {"u": "a\0"}), "invalid", "u", "NUL"),
        (message(**GOOD | {"u": "é" * MAX_ID_BYTES}), "invalid", "u", "longer"),
        (message(**GOOD | {"t": "03/04/2020"}), "invalid", "t", "ISO 8601"),
        (message(**GOOD | {"t": "2021-02-30"}), "invalid", "t", "ISO 8601"),
        (message(**GOOD | {"t": 1e300}), "invalid", "t", "ISO 8601"),
        (message(**GOOD | {"t": True}), "invalid", "t", "ISO 8601"),
        (message(**GOOD | {"v": "NaN"}), "invalid", "v", "not a number"),
        (message(**GOOD | {"v": -1}), "invalid", "v", "poisson loss takes"),
        (message(**GOOD | {"v": 1e300}), "invalid", "v", "out of range"),
        (message(**GOOD | {"v": 10**400}), "invalid", "v", "out of range"),
        (arrow({"u": [timedelta(1)], "t": [1]}), "malformed", "", "column 'u'"),
        (arrow({"u": [None] * (MAX_ARROW_ROWS + 1)}), "malformed", "", "rows"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_message_costs_only_itself(payload, kind, field, words):
    events, (reject,), _ = Decoder(COUNTS).decode([message(**GOOD), payload, message(**GOOD)])
    assert listed(events) == [("a", "b", 5, 2)] * 2
    assert events.sources.tolist() == [0, 2]
    assert (reject.source, reject.kind, reject.field) == (1, kind, field)
    assert reject.payload is payload
    assert words in reject.reason
    assert not field or repr(field) in reject.reason


ANY = st.sampled_from(
    [None, True, 0, 7, 2**63, 1.5, 7.0, -1, "", "7", "x", "2020-01-02", "2020-01-02T03:04Z", []]
)


@given(st.lists(st.fixed_dictionaries(dict.fromkeys("utv", ANY)), max_size=6))
def test_a_message_gives_the_same_in_any_batch(objects):
    decoder, payloads = Decoder(COUNTS), [message(i=1, **fields) for fields in objects]
    events, rejects, _ = decoder.decode(payloads)
    alone = [decoder.decode([payload]) for payload in payloads]
    assert listed(events) == [event for one in alone for event in listed(one.events)]
    assert [r.reason for r in rejects] == [r.reason for one in alone for r in one.rejects]


def test_messages_keep_their_order_and_rejects_across_the_parts_of_a_long_batch(monkeypatch):
    good, batch = message(**GOOD), arrow({name: [value] for name, value in GOOD.items()})
    pair = json.dumps([GOOD | {"u": 7}, GOOD | {"v": None}]).encode()
    payloads = [good, b"{", None, None, pair, message(**GOOD | {"u": 8}), batch, good, b"{}"]
    whole = Decoder(COUNTS).decode(payloads)
    monkeypatch.setattr("tensortide.ingest.events.decoder._MESSAGES_AT_ONCE", 2)
    events, rejects, _ = Decoder(COUNTS).decode(payloads)
    assert events.sources.tolist() == [0, 4, 5, 6, 7]
    assert [reject.source for reject in rejects] == [1, 2, 3, 4, 8]
    assert (listed(events), rejects) == (listed(whole.events), whole.rejects)


@pytest.mark.parametrize("write", ["write_ipc_stream", "write_ipc"])
@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
@pytest.mark.parametrize("day", [datetime(1970, 1, 2), date(1970, 1, 2), "1970-01-02", 86_400])
def test_arrow_batches_mix_with_json(write, compression, day):
    columns = {
        "u": [7.0, None, 8.0],
        "i": pl.Series(["x", "y", "x"], dtype=pl.Categorical),
        "t": [day] * 3,
        "v": [1, 2, 3],
        "ignored": [[1], [2], [3]],
    }
    batch = arrow(columns, write, compression=compression)
    other = arrow({name: [value] for name, value in GOOD.items()})
    events, rejects, _ = Decoder(COUNTS).decode([batch, message(**GOOD), batch, other])
    assert listed(events) == [("7", "x", 86_400, 1), ("8", "x", 86_400, 3), ("a", "b", 5, 2)] * 2
    assert events.sources.tolist() == [0, 0, 1, 2, 2, 3]
    assert [(r.source, r.row, r.field) for r in rejects] == [(0, 1, "u"), (2, 1, "u")]
    assert json.loads(rejects[0].payload)["i"] == "y"


@pytest.mark.parametrize("write", ["write_ipc_stream", "write_ipc"])
def test_a_small_message_that_unpacks_to_too_much_is_refused(write, monkeypatch):
    monkeypatch.setattr("tensortide.ingest.events.arrow.MAX_ARROW_BYTES", MAX_ARROW_BYTES // 256)
    batch = arrow({"u": [0] * 200_000}, write, compression="zstd")
    assert "unpacks" in Decoder(COUNTS).decode([batch]).rejects[0].reason


def test_compressed_batches_can_be_taken_a_few_at_a_time():
    batch = arrow({name: [value] * 3 for name, value in GOOD.items()}, compression="zstd")
    (events, rejects, _), taken = Decoder(COUNTS).decode_first(
        [batch, None, batch, None, batch], enough_rows=5
    )
    assert (taken, events.sources.tolist()) == (3, [0, 0, 0, 2, 2, 2])
    assert [reject.source for reject in rejects] == [1]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_batches_with_long_ids_are_unpacked_fewer_at_a_time(kind):
    users = pl.Series(["x" * 1000] * 10, dtype=kind)
    batch = arrow({"u": users, "i": [1] * 10, "t": [datetime(2020, 1, 1)] * 10})
    assert Decoder(COUNTS).decode_first([batch] * 5, enough_rows=100)[1] == 1


def test_damaged_messages_never_raise():
    columns = {"u": ["a", "b" * 20], "i": [1, 2], "t": [datetime(2020, 1, 1)] * 2, "v": [1.0, 2.0]}
    whole = [message(**GOOD), arrow(columns), arrow(columns, "write_ipc", compression="lz4")]
    decoder, draw = Decoder(COUNTS), random.Random(0)
    for _ in range(1000):
        damaged = bytearray(draw.choice(whole))
        for _ in range(draw.randint(1, 3)):
            damaged[draw.randrange(len(damaged))] = draw.choice([0, 127, 255, draw.randrange(256)])
        events, _, _ = decoder.decode([bytes(damaged), whole[0]])
        assert listed(events)[-1] == ("a", "b", 5, 2)
