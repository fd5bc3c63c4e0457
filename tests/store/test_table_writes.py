import numpy as np

from tensortide.state import Table
from tensortide.store import table_writes
from tensortide.store.layout import TableShape


def test_blocks_go_whole_if_new_or_much_changed_and_a_few_if_costly_to_patch(monkeypatch):
    monkeypatch.setattr(table_writes, "_MOST_SPARSE_BLOCKS", 1)
    monkeypatch.setattr(table_writes, "_BYTES_PER_SPAN", 1024)
    table = Table.of(np.zeros((5 * 1023, 8), np.int32))
    stored = TableShape.of(table.data, 0, 0)
    table.take_changes()
    for block, (step, count) in enumerate([(20, 40), (20, 50), (1, 600), (20, 3)]):
        table.write(1023 * block + step * np.arange(count), 1)
    table.grow(table.size + 1)
    blocks, patches, runs = table_writes.table_writes(
        table, TableShape.of(table.data, 0, 0), stored
    )
    assert list(blocks) == [1, 2, 5]
    assert [len(patch.content) for patch in patches] == [43 * (16 + 32)]
    assert np.diff(runs).sum() == 43 + 2 * 1023 + 1


def test_rows_that_are_dropped_from_a_block_are_wiped():
    table = Table.of(np.ones((2000, 8), np.int32))
    stored = TableShape.of(table.data, 0, 0)
    table.take_changes()
    table.drop_before(1023 + 3)
    shape = TableShape.of(table.data, table.first, 0)
    [patch] = table_writes.table_writes(table, shape, stored).patches
    assert patch.content == np.array([1, 0, 3 * 32, 16], "<u4").tobytes() + bytes(3 * 32)
