"""Checked events as columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from tensortide.kernels.grouping import stable_places
from tensortide.kernels.threads import in_parallel

_Column = TypeVar("_Column")
_Result = TypeVar("_Result")
_WORTH_THREADS = 2**18


class Ids(NamedTuple):
    """One mode's ids: event i has `names[codes[i]]`. A name may be unused or listed twice."""

    codes: np.ndarray
    names: np.ndarray
    """Of str objects. Parts of one batch share the array."""

    def tolist(self) -> list[str]:
        return self.names[self.codes].tolist()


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
        ids = tuple(Ids(codes[chosen], names) for codes, names in self.ids)
        columns = self.times, self.starts, self.values, self.sources
        return Events(ids, *(column[chosen] for column in columns))

    def by_window(self) -> Iterator[tuple[int, "Events"]]:
        """Each window's start and events, oldest first. Events keep their order within one."""
        if not len(self):
            return
        ordered = self
        if (self.starts[1:] < self.starts[:-1]).any():
            ordered = self._sorted_by_window()
        changes = np.flatnonzero(ordered.starts[1:] != ordered.starts[:-1]) + 1
        for first, stop in pairwise([0, *changes.tolist(), len(self)]):
            yield int(ordered.starts[first]), ordered[first:stop]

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
        ids = tuple(Ids(codes, old.names) for codes, old in zip(columns, self.ids, strict=False))
        return Events(ids, *columns[len(ids) :])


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
        tuple(_join_ids(mode) for mode in zip(*(part.ids for part in parts), strict=True)),
        np.concatenate([part.times for part in parts]),
        np.concatenate([part.starts for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.sources for part in parts]),
    )


def _join_ids(parts: Sequence[Ids]) -> Ids:
    all_codes, all_names, offset = [], [], 0
    for codes, names in parts:
        # A few events cut from a large batch must not bring all of its names along.
        if len(codes) < len(names):
            codes, names = np.arange(len(codes), dtype=np.uint32), names[codes]
        all_codes.append(codes + np.uint32(offset))
        all_names.append(names)
        offset += len(names)
    return Ids(np.concatenate(all_codes), np.concatenate(all_names))
