import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.events import VALUED, configure, decode
from tensortide.errors import InputError
from tensortide.ingest.events.batch import concatenate
from tensortide.ingest.events.ids import IdRows, encode_ids
from tensortide.ingest.events.indexer import Indexer
from tensortide.state import State

RATINGS = configure(window="10s", value="v", missing="unknown")
ROWS = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(8, 11), st.integers(0, 29), st.floats(0, 5)),
    min_size=1,
    max_size=12,
)


def cells(window):
    coords = map(tuple, window.entries.coords().tolist())
    return dict(zip(coords, window.entries.values.tolist(), strict=True))


def test_new_ids_get_rows_in_sorted_order_and_keep_them():
    config = configure(window="10s")
    indexer = Indexer(config)
    first = indexer.index(decode(config, [("m", 2, 1), ("c", 1, 2), ("m", 2, 3)]))
    second = indexer.index(decode(config, [("z", 1, 5000), ("a", 1, 5000), ("m", "1", 5000)]))
    assert (first.new_ids, second.new_ids) == ([["c", "m"], ["1", "2"]], [["a", "z"], []])
    assert cells(first) == {(0, 0, 0): 1, (1, 1, 0): 2}
    assert cells(second) == {(1, 0, 1): 1, (2, 0, 1): 1, (3, 0, 1): 1}
    assert (second.new_starts, second.events, second.late) == ([5000 * 10**6], 3, 0)


@pytest.mark.parametrize("count", [10, 1000, 10_000])
def test_any_number_of_new_ids_is_sorted_by_code_point(count):
    names = ["zé\uffff🙂A"[n % 5] + str(n) for n in range(count)]
    rows, ids = IdRows(State(), 0), encode_ids(pl.Series(names))
    lookup = rows.look_up(ids)
    assert lookup.new == sorted(names)
    assert [lookup.new[row] for row in rows.add(ids, lookup)] == names


def test_a_new_id_in_many_events_becomes_one_string():
    rows, ids = IdRows(State(), 0), encode_ids(pl.Series(["x" * 1000] * 10_000))
    rows.look_up(ids)
    tracemalloc.start()
    assert rows.look_up(ids).new == ["x" * 1000]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_window_takes_late_events_for_as_long_as_it_has_a_row():
    config = configure(window="10s", retention=2)
    indexer = Indexer(config)
    for time in (70, 80, 10, 90):
        indexer.index(decode(config, [("a", 1, time)]))
    starts = np.array([10, 20, 70, 80, 100]) * 10**6
    assert indexer.expired(starts).tolist() == [False, True, True, False, False]
    assert cells(indexer.index(decode(config, [("a", 1, 11)]))) == {(0, 0, 2): 1}


def test_the_latest_rating_wins_and_then_the_largest():
    rows = [("a", 1, 7, 2), ("a", 1, 3, 5), ("b", 1, 4, 4), ("b", 1, 4, 1)]
    assert cells(Indexer(RATINGS).index(decode(RATINGS, rows))) == {(0, 0, 0): 2, (1, 0, 0): 4}


@settings(deadline=None, max_examples=50)
@given(ROWS, st.randoms(), st.booleans())
def test_neither_order_nor_batching_matters(rows, random, sums):
    config = configure({"dtype": "float64"}, window="10s", **VALUED) if sums else RATINGS
    shuffled, cut = random.sample(rows, len(rows)), random.randrange(len(rows))
    mixed = concatenate([decode(config, shuffled[:cut]), decode(config, shuffled)[cut:]])
    one, other = Indexer(config), Indexer(config)
    windows = zip(decode(config, rows).by_window(), mixed.by_window(), strict=True)
    for (_, events), (_, same_events) in windows:
        window, same = one.index(events), other.index(same_events)
        assert (cells(window), *window[1:5]) == (cells(same), *same[1:5])
        np.testing.assert_equal(window.times, same.times)


def test_late_events_go_to_their_own_windows_until_those_are_retired():
    config = configure(window="10s", retention=3)
    indexer = Indexer(config)
    for time in (0, 10, 30):
        indexer.index(decode(config, [("a", 1, time)]))
    window = indexer.index(decode(config, [("a", 1, 12), ("a", 1, 25), ("a", 1, 31)]))
    assert cells(window) == {(0, 0, 1): 1, (0, 0, 2): 1, (0, 0, 3): 1}
    assert (window.new_starts, window.late) == ([20 * 10**6], 3)

    events = decode(config, [("new", 1, 9), ("new", 1, 10)])
    assert indexer.expired(events.starts).tolist() == [True, False]
    with pytest.raises(InputError, match="retained"):
        indexer.index(events)
    assert indexer.index(events[1:]).new_ids == [["new"], []]


def test_a_window_past_the_limit_of_ids_changes_nothing(monkeypatch):
    monkeypatch.setattr("tensortide.ingest.events.indexer.MAX_IDS_PER_MODE", 2)
    indexer = Indexer(configure())
    with pytest.raises(InputError, match="at most 2 ids"):
        indexer.index(decode(configure(), [("a", item, 0) for item in range(3)]))
    assert indexer.index(decode(configure(), [("a", 1, 0)])).new_ids == [["a"], ["1"]]


def test_many_ids_get_the_rows_that_a_dictionary_gives():
    random, known = np.random.default_rng(0), ["5", "x"]
    mode = IdRows(State(ids=[known]), 0)
    for size in (100_000, 3000, 70_000):
        numbers = random.integers(0, 150_000, size)
        ids, texts = encode_ids(pl.Series(numbers)), list(map(str, numbers))
        lookup = mode.look_up(ids)
        assert lookup.new == sorted(set(texts) - set(known))
        known += lookup.new
        assert [known[row] for row in mode.add(ids, lookup)] == texts
