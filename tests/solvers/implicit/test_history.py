from collections import defaultdict

import numpy as np
import pytest

from support.histories import named_in
from support.states import assert_same_state, copy_state
from tensortide.kernels.implicit import choose
from tensortide.solvers.implicit import history
from tensortide.solvers.implicit.history import HistoryWriter, StampedBatch
from tensortide.state import State, Table
from tensortide.state.history import (
    LAST,
    LENGTH,
    ONE,
    RECENT_HALF_LIFE,
    RUNS,
    SLOT_COLUMNS,
    merge_entries,
    partner_counts,
    read_entries,
)
from tensortide.state.schema.ranking import side_keys
from tensortide.tensor.entries import gather_entries

USERS, ITEMS, KINDS = 30, 50, 7
# Positions and the log's rows are stored modulo 2³², and these cross where they wrap.
FIRST, FIRST_ROW = 2**31 - 40, 2**32 - 3000
KEYS = side_keys(0, 1)


def new_writer(kinds=()):
    state = State()
    KEYS.log.set(state, Table(4, np.int32, FIRST_ROW))
    return state, HistoryWriter(state, KEYS[:3], 0, [1], kinds)


def add(writer, coords, values, step):
    entries = gather_entries(coords, values, "sum", "float32")
    stamped = StampedBatch.of(entries, FIRST + entries.rows[-1], FIRST + step)
    writer.add(stamped, USERS, [1 << entries.rows[n] for n in writer.others[1:]])
    return entries


def test_the_rows_that_have_grown_most_are_solved_first():
    slots = np.zeros((6, SLOT_COLUMNS), np.int32)
    for row, (had, new) in enumerate([(0, 1), (8, 1), (8, 2), (4, 3), (40, 9), (0, 0)]):
        slots[row, -4:] = had, new, ONE, new
    for work, expected in (1000.0, [0, 2, 3]), (217.0, [2, 3]), (216.0, [3]), (0.0, []):
        assert choose(slots.copy(), np.arange(6), 0.25, 512, 100, work).tolist() == expected


def test_histories_hold_what_was_added_and_not_erased_and_level_off(monkeypatch):
    monkeypatch.setattr(history, "_ENTRIES_AT_ONCE", 500)
    rng, expected, sizes = np.random.default_rng(0), defaultdict(list), []
    (_, writer), copy = new_writer([2]), np.zeros((10**6, 4), np.int32)
    log, slots = writer.log, writer.slots
    for step in range(150):
        count, steps = rng.choice([1, 30, 600]), rng.choice([1, 3])
        coords = rng.integers([USERS, ITEMS, KINDS, steps], size=(count, 4))
        coords[:, 3] = np.maximum(step - 5 * coords[:, 3], 0)
        entries = add(writer, coords, rng.random(count), step)
        for (*pair, kind, time), x in zip(entries.coords().tolist(), entries.values, strict=True):
            expected[tuple(pair)].append((time, x, 1 << kind))
        if step % 70 in (8, 9):
            mode, rows = step % 2, np.array([3, 4, 11])
            writer.erase(mode, rows, 0, FIRST + step)
            assert not np.isin(rows, named_in(log, 6, mode - 1)).any()
            for pair in [pair for pair in expected if pair[mode] in rows]:
                del expected[pair]
        changed = log.take_changes()
        copy[changed - FIRST_ROW] = log.read(changed)
        sizes.append(len(log.data))
        assert slots.data[:, RUNS].max() < 12

    np.testing.assert_array_equal(copy[log.first - FIRST_ROW :][: len(log.data)], log.data)
    past = merge_entries(USERS, *read_entries(slots.data, log, 6), FIRST + step)
    assert list(zip(past.owners, past.partners, strict=True)) == sorted(expected)
    for entry, pair in enumerate(sorted(expected)):
        times, values, bits = map(np.array, zip(*expected[pair], strict=True))
        assert (past.counts[entry], past.ages[entry]) == (len(times), step - times.max())
        assert past.kinds[entry, 0] == np.bitwise_or.reduce(bits)
        assert past.values[entry] == pytest.approx(values.mean(), rel=1e-4)
        faded = np.exp2((times - step) / RECENT_HALF_LIFE).sum()
        assert past.recent[entry] == pytest.approx(faded, rel=1e-4)
    assert partner_counts(slots.data) == pytest.approx(np.diff(past.bounds), rel=0.3)
    assert log.first > 2**32 and max(sizes[100:]) < 1.2 * max(sizes[30:100])


def test_long_runs_of_new_partners_are_written_once():
    _, writer = new_writer()
    for step in range(12):
        items = np.arange(100 * USERS * step, 100 * USERS * (step + 1))
        add(writer, np.column_stack([items % USERS, items, 0 * items + step]), 0 * items + 1, step)
    assert writer.log.size - FIRST_ROW == 12 * USERS * (1 + 100 * 8 // 16)
    assert (writer.slots.data[:, LENGTH] == 1200).all()
    owners, entries = read_entries(writer.slots.data[[7, 2]], writer.log, 5, 130)
    assert owners.tolist() == [0] * 130 + [1] * 130
    assert sorted(entries[130:, 0]) == list(range(2, items[-1], USERS))[-130:]
    assert sorted(entries[:130, LAST]) == [FIRST + 10] * 30 + [FIRST + 11] * 100


def test_an_error_puts_the_histories_back():
    rng, (state, writer) = np.random.default_rng(0), new_writer()

    def learn(step):
        coords = rng.integers([0, 0, step], [USERS, ITEMS, step + 1], size=(300, 3))
        add(writer, coords, np.ones(300), step)

    for step in range(25):
        before = copy_state(state)
        with pytest.raises(MemoryError), state.restored_on_error():
            learn(step)
            raise MemoryError
        assert_same_state(state, before)
        learn(step)
    assert writer.log.first > FIRST_ROW
