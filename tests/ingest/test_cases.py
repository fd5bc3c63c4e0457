"""Ordinary inputs that are easily misread. Each file in cases/ stands for a whole kind."""

from pathlib import Path

import numpy as np
import pytest

from support.events import configure
from tensortide.errors import InputError
from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.files.reading import EventFile

CASES = Path(__file__).with_name("cases")
USERS = ["17850", "13047", "17850", "12583"]
DAYS = ["2024-03-04", "2024-03-04", "2024-03-05", "2024-03-06"]
THREE_DAYS = ["2024-03-04", "2024-03-05", "2024-04-12"]


def configured(**keys):
    return configure(**{"modes": ["user", "item"], "time": "at", **keys})


def read(name, **keys):
    return EventFile(CASES / name).read(configured(**keys))


def decode(name, **keys):
    payloads = (CASES / name).read_bytes().splitlines()
    stamps = np.full(len(payloads), 1_709_542_800_000)
    return Decoder(configured(**keys)).decode(payloads, None, stamps)


def days(events):
    return [configured().events.calendar().label(start) for start in events.starts.tolist()]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("decimal-ids.parquet", {}),
        ("binary-ids.parquet", {}),
        ("java-times.jsonl", {}),
        ("go-times.jsonl", {}),
        ("array.json", {}),
        ("nan-elsewhere.jsonl", {}),
        ("nested.jsonl", {"modes": ["actor.id", "item"]}),
    ],
)
def test_four_events_in_a_file_and_on_kafka(name, keys):
    found = read(name, **keys)
    readings = [found.events.whole()] + ([decode(name, **keys).events] if "json" in name else [])
    for events in readings:
        assert [ids.tolist() for ids in events.ids] == [USERS, list("abca")]
        assert (days(events), found.skipped) == (DAYS, [])


@pytest.mark.parametrize(
    ("name", "users"),
    [
        ("float-ids.csv", set(USERS)),
        ("accent-forms.csv", {"caf\xe9", "x"}),
        ("no-break-space.csv", {"Anna Berg"}),
        ("padded-ids.jsonl", {"anna"}),
    ],
)
def test_look_alikes_are_one_id(name, users):
    assert set(read(name).events.whole().ids[0].tolist()) == users


def test_uuids_are_text():
    users = read("uuid-ids.parquet").events.whole().ids[0].tolist()
    assert (len(users), users[0]) == (4, "00000116-e800-0000-0000-000000000000")


def test_null_markers():
    found = read("null-markers.csv")
    assert [skipped.reason for skipped in found.skipped] == ["field 'user' is missing"]
    (note,) = found.notes
    found = read("null-markers.csv", where=note.partition("with where: ")[2])
    assert (found.events.whole().ids[0].tolist(), found.notes) == (["17850"], [])


@pytest.mark.parametrize(
    ("name", "pattern"), [("six-digit-dates.csv", "%y%m%d"), ("ten-digit-dates.csv", "%Y%m%d%H")]
)
def test_doubtful_digits_ask_for_the_format(name, pattern):
    with pytest.raises(InputError, match=f"--time-format.*{pattern}"):
        read(name)
    assert days(read(name, time_format=pattern).events.whole()) == THREE_DAYS


def test_digit_dates_on_kafka_are_those_of_a_file():
    events, rejects, _ = decode("digit-dates.jsonl")
    assert days(events) == days(read("digit-dates.jsonl").events.whole()) == THREE_DAYS
    assert [reject.source for reject in rejects if "time_format" in reject.reason] == [3, 4, 5]
    for zone in ("UTC", "America/New_York"):
        events = decode("digit-dates.jsonl", time_format="unix-d", timezone=zone).events
        assert days(events) == THREE_DAYS
        assert (events.times == events.starts).all()


def test_zone_names_are_refused():
    with pytest.raises(InputError, match="%Z cannot be read"):
        read("zone-names.csv", time_format="%Y-%m-%d %H:%M:%S %Z")
    found = read("zone-names.csv", time_format="%Y-%m-%d %H:%M:%S EST", timezone="Etc/GMT+5")
    assert (found.events.whole().times // 86_400e6).tolist() == [19797, 19798]


def test_a_date_joined_to_a_time():
    found = read("date-and-time.csv", modes=["hour(at)"], fields={"at": "date || ' ' || time"})
    assert found.events.whole().ids[0].tolist() == ["9", "13", "9"]


def test_a_key_that_comes_late():
    found = read("late-key.jsonl")
    assert (len(found.events), found.rejected) == (4, 600)


@pytest.mark.parametrize(
    ("keys", "sources"),
    [
        ({"modes": ["payload.user"], "time": "payload.at"}, [0]),
        ({"modes": ["after.user"], "time": "after.at", "where": "op = 'c'"}, [1]),
        ({}, [2, 2, 4, 5]),
        ({"time": "$timestamp"}, [2, 2, 3, 4, 5]),
    ],
)
def test_message_shapes(keys, sources):
    events = decode("message-shapes.jsonl", **keys).events
    assert events.sources.tolist() == sources
    assert (set(events.ids[0].tolist()), set(events.times)) == ({"u"}, {1_709_542_800 * 10**6})


def test_a_marked_header():
    found = read("marked-header.tsv", time="ts")
    assert (found.events.whole().ids[0].tolist(), found.skipped, found.rows) == (["u", "v"], [], 2)


def test_an_index_past_the_header():
    file = EventFile(CASES / "past-header.tns")
    with pytest.raises(InputError, match="line 6: index 2 of mode3 is past the size in the header"):
        file.read(configure(**file.defaults()))


def test_other_scripts_on_a_narrow_terminal(cli, tmp_path, monkeypatch):
    options = "--modes", "user,item", "--time", "at", "--window", "1d", "--rank", 2
    cli("fit", CASES / "other-scripts.csv", *options, "--out", tmp_path / "model.npz")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    table = cli("query", "top", "item", "--model", tmp_path / "model.npz").stdout
    assert r"\u0447\u0430\u0439" in table
