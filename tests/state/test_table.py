import sys

import numpy as np
import pytest

from tensortide.state import Table, row_memory


def test_changes_come_as_runs_with_small_gaps_closed():
    table = Table.of(np.zeros((100, 2)))
    assert table.take_changed_runs().tolist() == [[0, 100]]
    table.write(np.array([50, 3, 12, 13, 99]), 1.0)
    table.write(np.arange(15, 30), 1.0)
    table.extend(2)[:] = 1
    table.drop_before(5)
    assert table.take_changed_runs(1).tolist() == [[12, 30], [50, 51], [99, 102]]
    assert not len(table.take_changed_runs())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux extends memory")
def test_a_large_table_grows_in_place_unless_its_rows_are_in_use(monkeypatch):
    monkeypatch.setattr(row_memory, "_LEAST_BYTES", 1)
    table, rows = Table(3, np.int32), np.arange(3 * 50_000).reshape(-1, 3)
    table.append(rows[:1000])
    memory = table._memory
    table.append(rows[1000:5000])
    assert table._memory is memory
    in_use = table.data
    table.append(rows[5000:10_000])
    assert table._memory is not memory
    np.testing.assert_array_equal(in_use, rows[:5000])
    with pytest.raises(MemoryError), table.restored_on_error():
        table.append(-rows)
        raise MemoryError
    table.grow(30_000)
    np.testing.assert_array_equal(table.data, rows[:30_000] * (rows[:30_000] < 30_000))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux extends memory")
def test_a_large_table_reuses_the_room_of_rows_that_were_dropped(monkeypatch):
    monkeypatch.setattr(row_memory, "_LEAST_BYTES", 1)
    table, rows = Table(3, np.int32), np.arange(3 * 50_000).reshape(-1, 3)
    table.append(rows[:1000])
    memory = table._memory
    for start in range(1000, 50_000, 100):
        table.drop_before(start - 900)
        table.grow(start + 100)
        assert not table.data[-100:].any()
        table.data[-100:] = rows[start : start + 100]
    assert table._memory is memory and len(memory) < 1.3 * table.data.nbytes
    np.testing.assert_array_equal(table.data, rows[-1000:])
