"""Events in any order, given back by window, in bounded memory."""

import os
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from tensortide.core.limits import FILE_MEMORY_BYTES
from tensortide.errors import InputError
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import Ids

# Smaller windows are fetched several at a time, as each piece has a fixed cost.
_EVENTS_PER_PIECE = 256


class _Spilled(NamedTuple):
    offset: int
    dtype: np.dtype


class _Run(NamedTuple):
    """A batch, sorted by window. Window `starts[n]` has the rows from `bounds[n]` on."""

    starts: np.ndarray
    bounds: np.ndarray
    columns: list[np.ndarray] | list[_Spilled]


class EventStore:
    """Holds FILE_MEMORY_BYTES of events, and the others in a temporary file.

    The names of each batch's ids must include those of the earlier ones, under the same codes.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._ids: tuple[Ids, ...] = ()
        self._room = FILE_MEMORY_BYTES
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return sum(int(run.bounds[-1]) for run in self._runs)

    def add(self, events: Events) -> None:
        if not len(events):
            return
        events, bounds = events.in_window_order()
        self._ids = tuple(ids.recoded(ids.codes[:0].copy()) for ids in events.ids)
        columns = [*(ids.codes for ids in events.ids), events.times, events.values, events.sources]
        self._room -= sum(column.nbytes for column in columns)
        kept = columns if self._room >= 0 else [self._spill(column) for column in columns]
        self._runs.append(_Run(events.starts[bounds[:-1]], bounds, kept))

    def by_window(self) -> Iterator[tuple[int, Events]]:
        """Each window's start and events, oldest first."""
        if not self._runs:
            return
        # Picking from several chunks is slow.
        self._ids = tuple(ids._replace(names=ids.names.rechunk()) for ids in self._ids)
        starts, windows = np.unique(
            np.concatenate([run.starts for run in self._runs]), return_inverse=True
        )
        sizes = np.bincount(windows, np.concatenate([np.diff(run.bounds) for run in self._runs]))
        groups = (sizes.cumsum() - sizes) // (_EVENTS_PER_PIECE * len(self._runs))
        for first, stop in pairwise([*np.flatnonzero(np.diff(groups, prepend=-1)), len(starts)]):
            yield from self._between(starts[first], starts[stop - 1]).by_window()

    def whole(self) -> Events:
        """All of them in memory, in the order of their rows."""
        events = self._between(np.iinfo(np.int64).min, np.iinfo(np.int64).max)
        return events[events.sources.argsort(kind="stable")]

    def _between(self, first_start: int, last_start: int) -> Events:
        pieces = []
        for starts, bounds, columns in self._runs:
            low, high = starts.searchsorted(first_start), starts.searchsorted(last_start, "right")
            if low < high:
                first, stop = int(bounds[low]), int(bounds[high])
                repeated = starts[low:high].repeat(bounds[low + 1 : high + 1] - bounds[low:high])
                pieces.append([*(self._read(column, first, stop) for column in columns), repeated])
        whole = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        *codes, times, values, sources, starts = whole
        ids = tuple(old.recoded(new) for old, new in zip(self._ids, codes, strict=True))
        return Events(ids, times, starts, values, sources)

    def _spill(self, column: np.ndarray) -> _Spilled:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            spilled = _Spilled(self._file.tell(), column.dtype)
            self._file.write(np.ascontiguousarray(column).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep its events in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None
        return spilled

    def _read(self, column: np.ndarray | _Spilled, first: int, stop: int) -> np.ndarray:
        if isinstance(column, np.ndarray):
            return column[first:stop]
        assert self._file is not None
        piece = np.empty(stop - first, column.dtype)
        os.preadv(self._file.fileno(), [piece.data], column.offset + first * piece.itemsize)
        return piece
