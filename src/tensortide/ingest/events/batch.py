"""Checked events as columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, TypeVar

import numpy as np

from tensortide.ingest.events.ids import Ids, join_ids
from tensortide.kernels.grouping import stable_places
from tensortide.kernels.threads import in_parallel

_Column = TypeVar("_Column")
_Result = TypeVar("_Result")
_WORTH_THREADS = 2**18


@dataclass(frozen=True, slots=True)
class Events:
    ids: tuple[Ids, ...]
    """For each mode but time."""
    times: np.ndarray
    """int64, in the calendar's unit."""
    starts: np.ndarray
    """The start of each event's window."""
    values: np.ndarray
    """float64."""
    sources: np.ndarray
    """The position of the message or row that each came from."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Events":
        """The events picked by a mask, by positions or by a slice."""
        ids = tuple(ids.recoded(ids.codes[chosen]) for ids in self.ids)
        columns = self.times, self.starts, self.values, self.sources
        return Events(ids, *(column[chosen] for column in columns))

    def by_window(self) -> Iterator[tuple[int, "Events"]]:
        """Each window's start and events, oldest first. Events keep their order within one."""
        if not len(self):
            return
        ordered, bounds = self.in_window_order()
        for first, stop in pairwise(bounds.tolist()):
            yield int(ordered.starts[first]), ordered[first:stop]

    def in_window_order(self) -> tuple["Events", np.ndarray]:
        """One or more events, sorted; and where each window begins, and the last one ends."""
        ordered = self
        if (self.starts[1:] < self.starts[:-1]).any():
            ordered = self._sorted_by_window()
        changes = np.flatnonzero(ordered.starts[1:] != ordered.starts[:-1]) + 1
        return ordered, np.concatenate([[0], changes, [len(self)]])

    def _sorted_by_window(self) -> "Events":
        """Writing to a few places that move forward is far quicker than reading at random."""
        places = stable_places(self.starts)

        def moved(column: np.ndarray) -> np.ndarray:
            result = np.empty_like(column)
            result[places] = column
            return result

        codes = [ids.codes for ids in self.ids]
        columns = [*codes, self.times, self.starts, self.values, self.sources]
        columns = map_columns(moved, columns, len(self))
        ids = tuple(old.recoded(codes) for codes, old in zip(columns, self.ids, strict=False))
        return Events(ids, *columns[len(ids) :])


class ByWindow(Protocol):
    """Events, or a store of more than memory holds."""

    def __len__(self) -> int: ...

    def by_window(self) -> Iterator[tuple[int, Events]]: ...


def map_columns(
    work: Callable[[_Column], _Result], columns: Sequence[_Column], rows: int
) -> list[_Result]:
    """On several threads if the columns are long."""
    return in_parallel(work, columns) if rows > _WORTH_THREADS else [work(c) for c in columns]


def concatenate(parts: Sequence[Events]) -> Events:
    """One or more batches as one."""
    if len(parts) == 1:
        return parts[0]
    return Events(
        tuple(join_ids(mode) for mode in zip(*(part.ids for part in parts), strict=True)),
        np.concatenate([part.times for part in parts]),
        np.concatenate([part.starts for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.sources for part in parts]),
    )
