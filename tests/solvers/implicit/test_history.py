from collections import defaultdict

import numpy as np
import pytest

from tensortide.kernels.row_histories import choose
from tensortide.solvers.implicit.history import Grouped, HistoryWriter
from tensortide.state import State
from tensortide.state.history import LENGTH, RECENT_HALF_LIFE, entry_places, merge_entries
from tensortide.state.schema.ranking import side_keys
from tensortide.tensor.entries import gather_entries

USERS, ITEMS = 30, 50
# Positions are stored modulo 2³², and these cross the point at which they turn negative.
FIRST = 2**31 - 40


def add(writer, new, is_due, newest):
    slots = writer.slots.read(new.rows)
    _, is_full, _ = choose(slots, new.starts, new.stops, 0.25, 512, 100, 0.0)
    writer.add(writer.prepare(new, slots, is_due | is_full, newest))


def test_the_rows_that_have_grown_most_are_solved_first():
    slots = np.array([[0, 0, 0, 0], [0, 8, 12, 8], [0, 8, 12, 8], [0, 4, 8, 4], [0, 40, 48, 40]])
    starts, stops = np.zeros(5, np.int64), np.array([1, 1, 2, 3, 9])
    for work, expected in (1000.0, [0, 2, 3]), (217.0, [2, 3]), (216.0, [3]), (0.0, []):
        is_due, is_merged, _ = choose(slots, starts, stops, 0.25, 512, 100, work)
        assert np.flatnonzero(is_due).tolist() == expected
        assert np.flatnonzero(is_merged).tolist() == [*expected, 4]


def test_histories_hold_what_was_added_and_level_off():
    rng, state, keys = np.random.default_rng(0), State(), side_keys(0, 1)
    writer, expected, sizes = HistoryWriter(state, keys[:3], 1, 1), defaultdict(list), []
    writer.slots.grow(USERS)
    table, copy = keys.entries.get(state), np.zeros((10**4, 6), np.int32)
    for step in range(120):
        coords = rng.integers([USERS, ITEMS, 3], size=(rng.choice([1, 30, 600]), 3))
        coords[:, 2] = np.maximum(step - 5 * coords[:, 2], 0)
        entries = gather_entries(coords, rng.random(len(coords)), "sum", "float32")
        for (user, item, time), value in zip(
            entries.coords().tolist(), entries.values, strict=True
        ):
            expected[user, item].append((time, value, 1 << time % 7))
        grouped = Grouped.of(entries, 0)
        new = grouped.lists([1], FIRST + entries.rows[2], [1 << grouped.rows_of(2) % 7])
        add(writer, new, rng.random(len(new.rows)) < 0.1, FIRST + step)
        changed = table.take_changes()
        copy[changed] = table.read(changed)
        sizes.append(table.size)

    owners, places = entry_places(writer.slots.data)
    past = merge_entries(USERS, owners, copy[places], FIRST + step)
    assert list(zip(past.owners, past.partners, strict=True)) == sorted(expected)
    for entry, pair in enumerate(sorted(expected)):
        times, values, bits = map(np.array, zip(*expected[pair], strict=True))
        assert (past.counts[entry], past.ages[entry]) == (len(times), step - times.max())
        assert past.kinds[entry, 0] == np.bitwise_or.reduce(bits)
        assert past.values[entry] == pytest.approx(values.mean(), rel=1e-4)
        faded = np.exp2((times - step) / RECENT_HALF_LIFE).sum()
        assert past.recent[entry] == pytest.approx(faded, rel=1e-4)
    np.testing.assert_array_equal(copy[: table.size], table.data)
    assert (table.data[:, 0] >= 0).sum() == writer.slots.data[:, LENGTH].sum()
    assert sizes[60] == sizes[-1]


def test_an_error_puts_the_histories_back():
    rng, state, keys = np.random.default_rng(0), State(), side_keys(0, 1)
    writer = HistoryWriter(state, keys[:3], 1)
    writer.slots.grow(USERS)

    def learn(step):
        coords = rng.integers([USERS, ITEMS, 1], size=(100, 3))
        entries = gather_entries(coords, np.ones(100), "sum", "float32")
        new = Grouped.of(entries, 0).lists([1], np.array([step]), [])
        add(writer, new, new.rows % 4 == step % 4, step)

    def stored():
        return [keys.slots.get(state).data, keys.entries.get(state).data, keys[2].get(state)]

    for step in range(8):
        before = [part.copy() for part in stored()]
        with pytest.raises(MemoryError), state.restored_on_error():
            learn(step)
            raise MemoryError
        np.testing.assert_equal(stored(), before)
        learn(step)
