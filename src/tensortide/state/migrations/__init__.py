"""Bringing a stored state of an earlier format up to date.

A step changes a whole state in place. It spells out the names and layouts that it reads, since the
schema describes only the current format. It leaves the ids as they are.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from tensortide.state.migrations import (
    anomalies,
    coverage,
    forecast,
    ids,
    model,
    pipeline,
    ranking,
    solvers,
    time_rows,
)
from tensortide.state.state import State
from tensortide.state.table import Table

FORMAT = 2
"""Of model files and of Redis alike. Every format from 1 on can be read."""

_STEPS_FROM: dict[int, list[Callable[[State], None]]] = {
    1: [
        ids.note_earlier_spellings,
        coverage.cover_fitted_windows,
        model.move_extreme_cells_to_arrays,
        solvers.join_replay_buffers,
        solvers.narrow_grams,
        time_rows.record_positions,
        anomalies.keep_scores_and_causes,
        time_rows.date_gcp_history,
        forecast.drop_completions_forecast,
        ranking.start_from_seen_pairs,
        pipeline.list_waiting_events,
    ]
}


def migrate(state: State, stored_format: int) -> None:
    for version in range(stored_format, FORMAT):
        for step in _STEPS_FROM[version]:
            step(state)


def migrated(state: State, stored_format: int) -> State:
    """Leaves `state` as it is. The result shares with it the parts that no step has changed."""
    result = State(
        deepcopy(state.meta),
        {name: array.copy() for name, array in state.arrays.items()},
        {name: Table.of(table.data.copy(), table.first) for name, table in state.tables.items()},
        state.ids,
    )
    migrate(result, stored_format)
    for name in result.arrays.keys() & state.arrays.keys():
        if _same(result.arrays[name], state.arrays[name]):
            result.arrays[name] = state.arrays[name]
    for name in result.tables.keys() & state.tables.keys():
        new, old = result.tables[name], state.tables[name]
        if new.first == old.first and _same(new.data, old.data):
            result.tables[name] = old
    return result


def _same(array: np.ndarray, other: np.ndarray) -> bool:
    return array.dtype == other.dtype and np.array_equal(array, other)
