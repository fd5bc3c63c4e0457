import numpy as np
import pytest

from support.shop import learn, shop_rows
from support.stored_models import FAMILIES, FOLDER, family_config
from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey
from tensortide.state.schema import declared_keys
from tensortide.state.schema.events import WINDOWS
from tensortide.state.schema.model import ORDER
from tensortide.store.model_file import load_model
from tensortide.stream import Stream

# Unused ids come first, so that a number or a length shows which mode it belongs to.
FIRST_ROWS = (3000, 5000)


def key_of(kind, name):
    found = (key.matching(name) for key in set(declared_keys()) if isinstance(key, kind))
    keys = [key for key in found if key]
    assert len(keys) == 1, f"{name} matches {len(keys)} declarations of a {kind.__name__}"
    return keys[0]


def matrices(state):
    """The key, first row and rows of every table and array. A vector is one column."""
    for name, table in state.tables.items():
        yield key_of(TableKey, name), table.first, table.data
    for name, array in state.arrays.items():
        if array.size:
            yield key_of(ArrayKey, name), 0, array.reshape(len(np.atleast_1d(array)), -1)


def assert_declared(state):
    for name in state.meta:
        key_of(ValueKey, name).get(state)
    for key, _, rows in matrices(state):
        for column, mode in key.id_columns(ORDER.get(state)).items():
            size = len(state.ids[mode]) if mode < len(state.ids) else WINDOWS.get(state).size
            assert (rows[:, column] < size).all(), (key.name, column)


def mode_holding(state, numbers):
    """The mode whose used rows include all of these numbers."""
    for mode, first in enumerate(FIRST_ROWS):
        if np.isin(numbers, np.arange(first, len(state.ids[mode]))).all():
            return mode
    return None


def assert_claims_hold(state):
    order, time_rows = ORDER.get(state), WINDOWS.get(state).size
    for key, first, rows in matrices(state):
        size, mode = first + len(rows), key.fields.get("mode") if key.rows is Rows.OF_MODE else None
        if key.rows is Rows.OF_TIME or mode == order - 1:
            assert size in (0, time_rows), key.name
        elif size:
            assert mode_holding(state, size - 1) == mode, key.name
        claimed = key.id_columns(order)
        for column, numbers in enumerate(rows.T):
            if len(numbers := numbers[numbers > 0]):
                mode = claimed.get(column)
                expected = None if mode == order - 1 else mode
                assert mode_holding(state, numbers) == expected, (key.name, column)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_part_is_declared_with_the_modes_that_it_indexes(family):
    config = family_config(family, "shop", "redis://127.0.0.1:1")
    state = Stream(config).state
    for ids, first in zip(state.ids, FIRST_ROWS, strict=True):
        ids += (f"unused{row}" for row in range(first))
    for days in (range(2), range(2, 16)):
        learn(config, shop_rows(days), state)
        assert_declared(state)
        assert_claims_hold(state)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.npz")), ids=lambda path: path.stem)
def test_a_migrated_model_has_only_declared_parts(path):
    assert_declared(load_model(path))
