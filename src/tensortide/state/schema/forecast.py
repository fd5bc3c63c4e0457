"""The recent values that forecasts are made from."""

from typing import NamedTuple

import msgspec

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey, cell_columns


class Span(msgspec.Struct):
    """Calendar positions."""

    anchor: int
    """That of row 0 in lap 0."""
    first: int
    last: int


class SeriesKeys(NamedTuple):
    values: TableKey
    """float32. A ring with a row for each window: a number for its lap, and each series' value."""
    span: ValueKey[Span]
    weights: ArrayKey
    """What a `RunningForecast` has worked out ahead."""


def series_keys(name: str) -> SeriesKeys:
    """Unpack them in a module of the schema, so that they are declared."""
    return SeriesKeys(
        TableKey(f"{name}/values", Rows.OTHER),
        ValueKey(f"{name}/span", Span),
        ArrayKey(f"{name}/weights", Rows.OTHER),
    )


HISTORY = series_keys("forecast/history")
"""At the places of `TIME_POSITIONS`: each window's number of entries, the sum of their values (of
their magnitudes, where absent cells are zero), and the value of each tracked cell."""
HISTORY_VALUES, HISTORY_SPAN = HISTORY[:2]
ENTRIES, SUM, FIRST_CELL = range(3)
TRACKED = ArrayKey("forecast/tracked", Rows.OTHER, cell_columns)
"""int64. Each tracked cell's rows, time aside, and the place from which its column is its own."""
TRACKS_ALL = ValueKey("forecast/tracks_all", bool)
"""Whether every cell that has had an entry since the history began is tracked."""
NOISE = ArrayKey("forecast/noise", Rows.OTHER)
"""A sample of recent entries: each one's value, and what the factors made of it."""
