import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.events import VALUED, configure, listed, message
from tensortide.errors import InputError
from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.files.reading import EventFile
from tensortide.ingest.frames import read_frame

DAY = 86_400
RECORD = {"a": 7, "b": "10", "f": 2.5, "s": "x.y", "on": True, "tags": ["p"], "n": {"k": 3}}
RECORD |= {"t": "1970-01-02T09:00:00Z", "a b": "spaced", "id.h": "flat"}
RECORD |= {"long": 1234567890123456789, "zeek": "T", "psql": "f", "ms": 1772396100000}


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("a + b", "17"),
        ("a || b", "710"),
        ("a < b", "true"),
        ("b >= 9.5", "true"),
        ("a = '7' and b in (10, 11)", "true"),
        ("b % 4 + f / 2", "3.25"),
        ("coalesce(absent, 0) + b", "10"),
        ("coalesce(absent, s)", "x.y"),
        ("case when s = 'x.y' then -a else a end * 2", "-14"),
        ('case when "on" then 1.5 else 2 end', "1.5"),
        ('"on" = true', "true"),
        ("floor(log10(n.k * 100))", "2"),
        ("n is not null and n.k > 2", "true"),
        ("split_part(s, '.', 2)", "y"),
        ("array_contains(tags, 'p')", "true"),
        ("extract(hour from t)", "9"),
        ("cast(t as date)", "1970-01-02"),
        ("cast(b as bigint) + 1", "11"),
        ('"a b" || id.h', "spacedflat"),
        ("'select -- it''s'", "select -- it's"),
        (r"s ~ '^\w\.'", "true"),
        ("coalesce(user, order, at, value, left, time, s)", "x.y"),
        ("t + interval '1 day' > timestamp '1970-01-03 08:00:00'", "true"),
        ("a is not distinct from 7 and a not between 1 and 2 and s not like 'y%'", "true"),
        ("other * 2", "16"),
        ("zeek and not psql", "true"),
        ("long = '1234567890123456789' and ms < 1000000000000000000", "true"),
        ("cast(long as bigint) % 10", "9"),
        ("cast(ms as timestamp) >= timestamp '2026-03-01 00:00:00'", "true"),
    ],
)
def test_expressions_take_fields_as_they_need_them(expression, result):
    config = configure(modes=["x"], fields={"x": expression, "other": "a + 1"})
    assert Decoder(config).decode([message(**RECORD)]).events.ids[0].tolist() == [result]
    frame = [RECORD | dict.fromkeys(["absent", "user", "order", "at", "value", "left", "time"])]
    assert read_frame(config, frame).events.ids[0].tolist() == [result]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"where": "a = "}, "where = 'a = ': "),
        ({"where": "a + 1"}, "true or false"),
        ({"where": "a = 1 b"}, "operator is missing"),
        ({"where": "a ~ '('"}, "regex"),
        ({"where": "$offset > 1"}, r"neither \$key"),
        ({"fields": {"x": "florr(a)"}}, "fields.x .*florr"),
        ({"fields": {"x": "a - avg(a)"}}, "record alone"),
        ({"fields": {"x": "lag(a) over (order by a)"}}, "over is not allowed"),
        ({"fields": {"x": "random()"}}, "not allowed"),
        ({"fields": {"x": "y", "y": "x"}}, "from each other"),
        ({"explode": "lines"}, "no field is read"),
        ({"start": "soon"}, "start = 'soon'"),
        ({"start": 2000, "time_format": "unix-ms", "window": "1h"}, "not an ISO 8601 time"),
        ({"where": "u in (1, 1234567890123456789)"}, "single quotes"),
        ({"where": "u != 1234567890123456789"}, "single quotes"),
    ],
)
def test_a_wrong_key_is_refused_at_the_start(keys, cause):
    with pytest.raises(InputError, match=cause):
        Decoder(configure(**keys))


@pytest.mark.parametrize(
    "expression",
    [
        "u in (SELECT u FROM read_csv('x'))",
        "u in (from read_csv('x'))",
        "u in (/*'*/ select u from read_csv('x') /*'*/)",
        r"E'\'' in (select u from read_csv('x')) or u = ''''",
        "$$'$$ in (select u from read_csv('x')) or u = $$'$$",
        "`'` in (select u from read_csv('x')) or u = `'`",
        "u in (1select u from read_csv('x'))",
    ],
)
def test_polars_never_sees_a_subquery(expression, monkeypatch):
    monkeypatch.setattr(pl, "sql_expr", pytest.fail)
    with pytest.raises(InputError, match=r"not allowed|cannot read"):
        Decoder(configure(where=expression))


ORDERS = [
    {"op": "c", "t": DAY, "o": {"u": 1, "lines": [{"i": "a", "n": 2}, {"i": None, "n": 1}]}},
    {"op": "d", "t": DAY, "o": None},
    {"op": "c", "t": DAY, "o": {"u": 2, "lines": []}},
    {"op": "c", "t": 0, "o": {"u": 3, "lines": [{"i": "a", "n": 1}]}},
    {"op": "c", "t": DAY, "o": {"u": 4, "lines": [{"i": "b", "n": 0}, {"i": "c", "n": 3}]}},
    {"op": "c", "t": DAY, "o": {"u": 5, "lines": None}},
]
SHOP = configure(
    modes=["o.u", "o.lines.i"],
    where="op = 'c' and coalesce(o.lines.n, 1) > 0",
    explode="o.lines",
    start="1970-01-02",
    fields={"v": "o.lines.n * 10"},
    **VALUED,
)
EVENTS = [("1", "a", DAY, 20), ("4", "c", DAY, 30)]


def test_every_source_maps_alike(tmp_path):
    frame = pl.DataFrame(ORDERS)
    (tmp_path / "json").write_text("\n".join(map(json.dumps, ORDERS)))
    frame.write_parquet(tmp_path / "parquet")
    frame.write_ipc_stream(batch := io.BytesIO())
    for payloads in (
        [message(**o) for o in ORDERS],
        [json.dumps(ORDERS).encode()],
        [batch.getvalue()],
    ):
        events, rejects, filtered = Decoder(SHOP).decode(payloads)
        assert (listed(events), len(rejects), filtered) == (EVENTS, 2, 4)
    for name in ("json", "parquet"):
        found = EventFile(tmp_path / name).read(SHOP)
        events = found.events.whole()
        assert (listed(events), found.rejected, found.filtered) == (EVENTS, 2, 4)
        assert (events.sources.tolist(), found.rows) == ([0, 4], 6)
    for table in (frame, frame.lazy(), pa.Table.from_pylist(ORDERS), pd.DataFrame(ORDERS), ORDERS):
        found = read_frame(SHOP, table)
        assert (listed(found.events), found.filtered, found.rows) == (EVENTS, 4, 6)
        assert (found.events.sources.tolist(), found.faults[0].rows.tolist()) == ([0, 4], [0, 5])


def test_one_of_several_events_is_rejected_alone():
    payloads = [message(**order) for order in ORDERS]
    first, last = Decoder(SHOP).decode(payloads).rejects
    assert (first.source, first.row, json.loads(first.payload)["o.lines.n"]) == (0, 1, 1)
    assert (last.source, last.row, last.payload) == (5, None, payloads[5])


def test_a_tombstone_is_filtered_if_there_is_a_filter():
    assert Decoder(SHOP).decode([None])[1:] == ([], 1)


def test_a_derived_list_is_exploded():
    config = configure(explode="i", fields={"i": "string_to_array(i, ';')"})
    events = Decoder(config).decode([message(u=1, i="a;b", t=0)]).events
    assert listed(events) == [("1", "a", 0, 1), ("1", "b", 0, 1)]


def test_a_record_that_explodes_to_too_much_is_rejected():
    huge = message(u="x" * 100_000, i=[1] * 10_000, t=0)
    events, (reject,), _ = Decoder(configure(explode="i")).decode([huge, message(u=1, i=[2], t=0)])
    assert (len(events), reject.payload) == (1, huge)
    assert "exploding" in reject.reason


def test_an_expression_that_fails_costs_only_its_record():
    config = configure(where="i::int > 0", fields={"t": "strptime(t, '%d.%m.%Y')"})
    rows = [("1", "02.01.1970"), ("x", "02.01.1970"), ("1", "never"), ("0", "never")]
    events, rejects, filtered = Decoder(config).decode([message(u=1, i=i, t=t) for i, t in rows])
    assert (listed(events), filtered) == ([("1", "1", DAY, 1)], 1)
    assert [r.reason for r in rejects] == [f"{k} cannot be computed" for k in ("where", "fields.t")]


def test_the_key_and_the_timestamp():
    fields, where = {"who": "coalesce($key.id, $key)"}, "coalesce($timestamp, 2000) = 2000"
    config = configure(modes=["who"], time="$timestamp", fields=fields, where=where)
    keys = [b'{"id": 7}', b"ann", b'"bob"', b"\0\0\0\5", None, b"x"]
    decoder, stamps = Decoder(config), np.array([2000] * 5 + [-1])
    events, rejects, _ = decoder.decode([b"{}"] * 6, keys, stamps)
    assert decoder.needs_keys and decoder.needs_timestamps
    assert listed(events) == [(who, 2, 1) for who in ("7", "ann", "bob", "00000005")]
    assert [(r.field, r.kind) for r in rejects] == [("who", "missing"), ("$timestamp", "missing")]


ANY = st.sampled_from([None, True, 0, 7, 2**63, 1.5, 1e-7, "", "7", "x", [], [1, "a"], {"k": 1}])
MIXED = Decoder(
    configure(
        modes=["u", "n.k", "l"],
        where="coalesce(b, 1) > 0",
        explode="l",
        fields={"u": "a || 'x'", "v": "coalesce(b, 2) * 2"},
        **VALUED,
    )
)


@settings(max_examples=40)
@given(st.lists(st.fixed_dictionaries(dict.fromkeys(["a", "b", "n", "n.k", "l"], ANY)), max_size=6))
def test_a_message_maps_the_same_in_any_batch(objects):
    payloads = [message(t=1, **fields) for fields in objects]
    events, rejects, filtered = MIXED.decode(payloads)
    alone = [MIXED.decode([payload]) for payload in payloads]
    assert listed(events) == [event for one in alone for event in listed(one.events)]
    assert [r.reason for r in rejects] == [r.reason for one in alone for r in one.rejects]
    assert filtered == sum(one.filtered for one in alone)
