"""The recent values that forecasts are made from."""

from typing import NamedTuple

import msgspec

from tensortide.state.keys import ArrayKey, Rows, TableKey, ValueKey


class Span(msgspec.Struct):
    """Calendar positions."""

    anchor: int
    """That of row 0 in lap 0."""
    first: int
    last: int


class SeriesKeys(NamedTuple):
    values: TableKey
    """float32. A ring with a row for each window: its lap, from 1, and each series' value."""
    span: ValueKey[Span]
    weights: ArrayKey
    """What `Series.expect` has worked out ahead."""


def series_keys(name: str) -> SeriesKeys:
    """Unpack them in a module of the schema, so that they are declared."""
    return SeriesKeys(
        TableKey(f"{name}/values", Rows.OTHER),
        ValueKey(f"{name}/span", Span),
        ArrayKey(f"{name}/weights", Rows.OTHER),
    )
