"""Finding the parts of a state that belong to a mode, by what the schema declares of them."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tensortide.state.keys import ArrayKey, Rows, TableKey
from tensortide.state.schema import declared_keys
from tensortide.state.schema.model import ORDER
from tensortide.state.state import State


def tables_of(state: State, mode: int) -> Iterator[TableKey]:
    """Those that have a row for each row of the mode's factor."""
    is_time = mode == ORDER.get(state) - 1
    for name in list(state.tables):
        key = _declared(name, TableKey)
        if isinstance(key, TableKey) and (
            (key.rows is Rows.OF_MODE and key.fields["mode"] == mode)
            or (key.rows is Rows.OF_TIME and is_time)
        ):
            yield key


def parts_naming(state: State, mode: int) -> list[TableKey | ArrayKey]:
    """Those with a column that holds rows of the mode."""
    order = ORDER.get(state)
    keys = [_declared(name, TableKey) for name in state.tables]
    keys += (_declared(name, ArrayKey) for name in state.arrays)
    return [key for key in keys if key and mode in key.id_columns(order).values()]


def clear_rows(state: State, key: TableKey, rows: np.ndarray) -> None:
    """Make these rows of a mode's table what a new row is, which is zero."""
    table = key.get(state)
    rows = rows[rows < table.size]
    table.write(rows, np.zeros((len(rows), 1), table.data.dtype))


def records_naming(
    state: State, key: TableKey | ArrayKey, mode: int, rows: np.ndarray
) -> np.ndarray:
    """The places, from 0, of the records held whose id columns name any of these rows."""
    records = key.get(state).data if isinstance(key, TableKey) else key.get(state)
    records = records[:, None] if records.ndim == 1 else records
    found = np.zeros(len(records), bool)
    for column, named in key.id_columns(ORDER.get(state)).items():
        if named == mode:
            found |= np.isin(records[:, column], rows)
    return np.flatnonzero(found)


def blank_entries(state: State, key: TableKey, mode: int, rows: np.ndarray) -> int:
    """In a table of entries in order of arrival, set the records that name these rows to -1.

    Their time row and the column after it stay, as they are searched by those. Returns how many.
    """
    table, time = key.get(state), ORDER.get(state) - 1
    places = records_naming(state, key, mode, rows) + table.first
    records = table.read(places)
    records[:, :time] = records[:, time + 2 :] = -1
    table.write(places, records)
    return len(places)


@cache
def _declared(name: str, kind: type) -> TableKey | ArrayKey | None:
    keys = (key for key in declared_keys() if isinstance(key, TableKey | ArrayKey))
    return next(filter(None, (key.matching(name) for key in keys if isinstance(key, kind))), None)
