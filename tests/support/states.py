"""States to store, and an exact comparison of two."""

import copy

import numpy as np

from tensortide.state import State
from tensortide.state.keys import Rows, TableKey
from tensortide.state.table import Table


def copy_state(state):
    twin = copy.deepcopy(state)
    # deepcopy parts a table's data from the buffer that it is a view of.
    twin.tables = {name: Table.of(table.data, table.first) for name, table in twin.tables.items()}
    return twin


def assert_same_state(found, expected):
    assert found.meta == expected.meta
    assert found.ids == expected.ids
    assert found.arrays.keys() == expected.arrays.keys()
    assert found.tables.keys() == expected.tables.keys()
    for name, array in expected.arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, name, strict=True)
    for name, table in expected.tables.items():
        assert found.tables[name].first == table.first, name
        np.testing.assert_array_equal(found.tables[name].data, table.data, name, strict=True)


def sample_state(rows=1000, columns=17):
    state = State(meta={"step": 0, "limit": float("inf")}, ids=[[], []])
    table = TableKey("rows", Rows.OTHER).open(state, columns, np.float32)
    table.grow(rows)
    table.data[:] = np.random.default_rng(0).random(table.data.shape)
    state.arrays["matrix"] = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    state.ids[0] += ["7", "007", "", 'a "b"\n\\/', "nul\0", "ü😀", "{x}:*"]
    return state


def change_at_random(state, rng):
    """Any of the changes that a state allows."""
    state.meta["step"] += 1
    for name in rng.choice(["a", "b", "a:1", "rows"], 2):
        name = str(name)
        if rng.random() < 0.1:
            state.tables.pop(name, None)
        if rng.random() < 0.9:
            table = TableKey(name, Rows.OTHER).open(
                state, int(rng.choice([1, 17, 3000])), rng.choice(["f4", "i8", "u1"])
            )
            table.grow(table.size + int(rng.integers(3 + 9000 // table.data.shape[1])))
            if rng.random() < 0.3:
                table.drop_before(int(rng.integers(table.first, table.size + 1)))
            rows = table.first + np.flatnonzero(rng.random(len(table.data)) < rng.random())
            table.write(rows, rng.integers(1, 200, (len(rows), table.data.shape[1])))
        if rng.random() < 0.3:
            state.arrays.pop(name, None)
        else:
            state.arrays[name] = rng.random(rng.integers(3, size=rng.integers(3)))[...]
    ids = state.ids[rng.integers(2)]
    ids += [f"id {len(ids) + i}" for i in range(rng.choice([0, 1, 1500]))]
