"""Files of many parts, with the parts and the memory made small."""

import gzip

import numpy as np
import polars as pl
import pytest

from support.events import VALUED, configure, listed
from tensortide.errors import InputError
from tensortide.ingest.files.reading import EventFile


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("tensortide.ingest.files.content.BLOCK_BYTES", 2000)
    monkeypatch.setattr("tensortide.ingest.files.event_store.FILE_MEMORY_BYTES", 3000)
    monkeypatch.setattr("tensortide.ingest.files.event_store._EVENTS_PER_PIECE", 8)


@pytest.mark.parametrize("order", [np.sort, np.array])
def test_a_file_ten_times_the_memory_gives_the_same_windows(read, request, order):
    steps = order(np.random.default_rng(0).zipf(1.5, 1000) % 50)
    rows = (f'u{n % 37},"a\n""{n % 5}",{step},{n}\n' for n, step in enumerate(steps))
    text, config = "u,i,t,v\n" + "".join(rows), configure(window="1", **VALUED)

    def windows():
        found = read(text, config).events.by_window()
        return [(start, listed(events), events.sources.tolist()) for start, events in found]

    at_once = windows()
    request.getfixturevalue("small_parts")
    assert windows() == at_once
    assert at_once[0][2] == np.flatnonzero(steps == steps.min()).tolist()


@pytest.mark.parametrize("last_first", [False, True])
def test_one_part_settles_the_others(read, small_parts, last_first):
    rows = ["a;b;02/01/1970;1.000\n"] * 300 + ["a;b;13/01/1970;0,5\n"]
    events = read("u;i;t;v\n" + "".join(rows[::-1] if last_first else rows)).events.whole()
    assert set(listed(events)) == {("a", "b", 86_400, 1000), ("a", "b", 12 * 86_400, 0.5)}


@pytest.mark.parametrize(
    ("first", "last", "cause"),
    [
        ("13/01/1970\t1", "01/13/1970\t1", "day first"),
        ("1970-01-01\t1.5", "1970-01-01\t1,5", "comma"),
    ],
)
def test_parts_that_disagree_are_refused(read, small_parts, first, last, cause):
    with pytest.raises(InputError, match=cause):
        read(
            "u\ti\tt\tv\n" + f"a\tb\t{first}\n" + "a\tb\t1970-01-01\t1\n" * 300 + f"a\tb\t{last}\n"
        )


@pytest.mark.parametrize("pattern", ["", "*/*.*", "**/part*"])
def test_a_folder_or_a_glob_is_one_table(tmp_path, pattern):
    for day in (1, 2):
        (folder := tmp_path / f"t=1970-01-0{day}").mkdir()
        (folder / "_SUCCESS").write_text("done")
        pl.DataFrame({"u": [7], "i": ["a"]}).write_parquet(folder / "part-0.parquet")
        (folder / "part-1.csv").write_text("i,u\n\nb,7.0\nc,\n")
    found = EventFile(tmp_path / pattern).read(configure())
    events = found.events.whole()
    assert listed(events) == [("7", item, time, 1) for time in (0, 86_400) for item in "ab"]
    assert (events.sources.tolist(), found.rows, found.rejected) == ([0, 1, 3, 4], 6, 2)
    assert "part-1.csv, line 4" in found.skipped[0].example


def test_a_folder_that_the_user_names_replaces_no_column(tmp_path):
    (folder := tmp_path / "u=ann").mkdir()
    (folder / "events.csv").write_text("u,i,t\nbob,a,1970-01-01\n")
    assert listed(EventFile(folder).read(configure()).events.whole()) == [("bob", "a", 0, 1)]


@pytest.mark.parametrize(
    ("filling", "cause"), [(b"a,b,1970-01-01,1\n", "200 times its size"), (b"x", "line is longer")]
)
def test_a_file_that_unpacks_to_far_more_is_refused_early(read, monkeypatch, filling, cause):
    monkeypatch.setattr("tensortide.ingest.files.content.BLOCK_BYTES", 2**22)
    if b"\n" in filling:
        monkeypatch.setattr("tensortide.ingest.files.content.UNCHECKED_UNPACKED_BYTES", 2**22)
    member = gzip.compress(filling * (2**22 // len(filling)))
    with pytest.raises(InputError, match=cause):
        read(gzip.compress(b"u,i,t,v\na,b,1970-01-01,1\n") + member * 1500)
