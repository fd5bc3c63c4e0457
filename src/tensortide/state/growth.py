"""Making room for a batch's rows before any is written, or refusing the batch."""

import numpy as np

from tensortide.core.limits import MAX_EMPTY_TIME_ROWS, MAX_IDS_PER_MODE, MAX_ORDER
from tensortide.core.memory import memory_limit
from tensortide.errors import InputError
from tensortide.state.mode_parts import tables_of
from tensortide.state.schema.model import FACTOR, FIRST_TIME_ROW
from tensortide.state.state import State
from tensortide.state.table import Table

_FACTORS = [FACTOR.at(mode=mode) for mode in range(MAX_ORDER)]
# Fewer new rows than this are not worth a look at the memory.
_MANY_ROWS = 2**16


def reach_back(state: State, steps: np.ndarray, time: int) -> bool:
    """Make the time tables begin early enough for a batch. Returns whether they were replaced.

    They begin at 0, unless the first batch is so far on that most rows would be empty.
    """
    factor, first = _FACTORS[time].get(state), steps.item(0)
    if not factor.size and first > MAX_EMPTY_TIME_ROWS:
        FIRST_TIME_ROW.set(state, first)
    elif first >= factor.first:
        return False
    elif FIRST_TIME_ROW.get(state, 0) != factor.first:
        raise InputError(f"time row {first} is no longer retained")
    else:
        _check_gap(steps, factor.first - first, first)
        FIRST_TIME_ROW.set(state, first)
    for key in tables_of(state, time):
        table = key.get(state)
        added = table.first - first if table.size else 0
        key.set(state, Table.of(np.pad(table.data, ((added, 0), (0, 0))), first))
    return True


def reserve_rows(state: State, rows: tuple[np.ndarray, ...]) -> tuple[int, ...]:
    """The shape that the model has with a batch that touches these rows."""
    shape = []
    for mode, touched in enumerate(rows):
        factor, size = _FACTORS[mode].get(state), touched.item(-1) + 1
        if size > MAX_IDS_PER_MODE:
            raise InputError(
                f"index {size - 1} of mode {mode} is past the limit of {MAX_IDS_PER_MODE:,} "
                "rows; number ids and time steps from 0"
            )
        if size - factor.size > _MANY_ROWS:
            if mode == len(rows) - 1:
                _check_gap(touched, size - factor.size, size - 1)
            _reserve(state, mode, size)
        shape.append(max(size, factor.size))
    return tuple(shape)


def _check_gap(steps: np.ndarray, added: int, index: int) -> None:
    if (empty := added - len(steps)) > MAX_EMPTY_TIME_ROWS:
        raise InputError(
            f"time index {index} would add {empty:,} empty time rows, and a batch may add "
            f"{MAX_EMPTY_TIME_ROWS:,}; number time steps in order, or let EventModel read the times"
        )


def _reserve(state: State, mode: int, size: int) -> None:
    tables = [key.get(state) for key in tables_of(state, mode)]
    needed = sum((size - t.first) * t.data.shape[1] * t.data.itemsize for t in tables)
    try:
        if needed > memory_limit():
            raise MemoryError
        for table in tables:
            table.reserve(size)
    except MemoryError:
        raise InputError(
            f"index {size - 1} of mode {mode} needs {needed / 1e9:.1f} GB, which cannot be "
            "allocated; a mode has a row for every index up to its largest, so number ids from 0"
        ) from None
