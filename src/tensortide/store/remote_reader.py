"""Reading a few rows, ids or histories from Redis, to go with a snapshot that lacks them."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tensortide.core.positions import distinct
from tensortide.errors import StoreError, StoreUnavailableError
from tensortide.state.history import LOG_COLUMNS, unpack_entries
from tensortide.state.schema.erasure import FREED
from tensortide.state.schema.ranking import side_keys
from tensortide.store.connection import Connection
from tensortide.store.layout import Head, TableShape, decode_runs, encode_runs

# Between two such reads, Redis serves the other requests.
_AT_ONCE = 256


class NotHeld(Exception):
    """The question needs a snapshot that holds the parts whose names start with these `args`."""


class Outdated(Exception):
    """What the question needs of `part` has changed since the snapshot. Ask the next one."""

    def __init__(self, part: str) -> None:
        self.part = part


class GuardedConnection:
    """After one failure it fails at once, so that only one request waits for an absent Redis."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.fault: str | None = None
        """Whoever finds Redis well again clears it."""

    def run(self, script: str, *arguments: Any) -> Any:
        if fault := self.fault:
            raise StoreUnavailableError(fault)
        try:
            return self._connection.run(script, *arguments)
        except StoreError as error:
            self.fault = str(error)
            raise


class FetchedHistories(NamedTuple):
    version: int
    """Of Redis, which may be ahead of the snapshot."""
    rows: np.ndarray
    """-1 for an id that the snapshot's version does not have."""
    entries: list[np.ndarray]
    """For each row. They may name windows and partners that came after the snapshot."""
    freed: np.ndarray
    """The partners' rows that have been freed since the snapshot, and may be others' now."""


class RemoteReader:
    """For the snapshot of the version that `head` describes."""

    def __init__(self, connection: GuardedConnection, head: Head) -> None:
        self._connection, self._head = connection, head

    def follow(self, head: Head) -> bool:
        """Serve this version too, if it holds the same model."""
        if is_same := head.revision == self._head.revision:
            self._head = head
        return is_same

    def rows(self, mode: int, ids: Sequence[str]) -> np.ndarray:
        """The row of each id, or -1."""
        return self._known(mode, self._ask(("", "", 0, 0, mode, "[]"), ids, 0)[1][:, 0])

    def histories(
        self,
        mode: int,
        other: int,
        width: int,
        owners: Sequence[str] | Sequence[int],
        most: int | None = None,
    ) -> FetchedHistories:
        """What some ids or rows of `mode` have occurred with, as entries of this width."""
        keys, by_id = side_keys(mode, other), isinstance(owners[0], str)
        shape = self._shape(keys.log.name)
        tables = [FREED.at(mode=n) for n in ([other] if by_id else [other, mode])]
        sizes = msgspec.json.encode([(key.name, self._head.catalog.size(key)) for key in tables])
        wanted = keys.slots.name, keys.log.name, width, most or 0, mode if by_id else "", sizes
        version, found, runs, gained = self._ask(wanted, owners, shape.born)
        if None in gained:
            raise Outdated(keys.log.part)
        freed = [np.frombuffer(rows, "<i4") for rows in gained]
        headers, words = (np.frombuffer(part, shape.dtype) for part in runs)
        entries = unpack_entries(headers.reshape(-1, LOG_COLUMNS), words, width)
        each = [
            entries[start:stop] for start, stop in pairwise([0, *found[:, 1].cumsum().tolist()])
        ]
        if not by_id and len(freed[1]):
            for place in np.flatnonzero(np.isin(found[:, 0], freed[1])).tolist():
                each[place] = entries[:0]
        return FetchedHistories(version, self._known(mode, found[:, 0]), each, freed[0])

    def names(self, mode: int, rows: Sequence[int]) -> list[str]:
        found = list(chain.from_iterable(self._in_pieces("names", [mode], rows)))
        if not all(isinstance(name, bytes) for name in found):
            raise _replaced()
        # An id may have been erased since, and its row given to another.
        reply = self._connection.run("poll", *self._head[:2])
        if reply and reply[1] and np.isin(rows, _written(reply[1], f"ids:{mode}")).any():
            raise Outdated(f"ids:{mode}")
        return [name.decode() for name in found]

    def table_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Exactly as they were in the snapshot's version, since a factor's rows mean nothing with
        another version's components."""
        head, part, wanted = self._head, f"table:{name}", distinct(rows)
        shape = self._shape(name)
        if not len(rows):
            return np.zeros((0, shape.columns), shape.dtype)
        reply = self._connection.run("read", *head[:2], "[]", part, encode_runs(wanted))
        if not reply or (reply[0][1].decode() != head.stamp and self._has_changed(name, wanted)):
            raise Outdated(part)
        values = np.frombuffer(b"".join(reply[1][2]), shape.dtype).reshape(-1, shape.columns)
        return values[wanted.searchsorted(rows)]

    def _has_changed(self, name: str, rows: np.ndarray) -> bool:
        reply = self._connection.run("poll", *self._head[:2])
        if not reply or reply[1] is None:
            return True
        now, changes = Head.parse(reply[0]).catalog.tables.get(name), reply[1]
        if now is None or now.born != self._shape(name).born:
            return True
        return bool(np.isin(rows, _written(changes, f"table:{name}")).any())

    def _ask(
        self, wanted: Sequence[Any], owners: Sequence[Any], born: int
    ) -> tuple[int, np.ndarray, list[bytes], list[Any]]:
        """From histories.lua: the version, each owner's row and length, their runs' headers and
        entries, and freed rows."""
        head, replies = self._head, self._in_pieces("histories", wanted, owners)
        if not all(replies):
            raise _replaced()
        versions, stamps, births, found, *runs, freed = zip(*replies, strict=True)
        for version, stamp, birth in zip(versions, stamps, births, strict=True):
            if stamp.decode() != head.stamp and (int(version) <= head.version or birth != born):
                raise _replaced()
        rows = np.frombuffer(b"".join(found), "<i8").reshape(-1, 2)
        return int(versions[-1]), rows, list(map(b"".join, runs)), freed[-1]

    def _in_pieces(self, script: str, first: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
        starts = range(0, len(rest), _AT_ONCE)
        return [self._connection.run(script, *first, *rest[at : at + _AT_ONCE]) for at in starts]

    def _known(self, mode: int, rows: np.ndarray) -> np.ndarray:
        return np.where(rows < self._head.catalog.ids[mode], rows, -1)

    def _shape(self, name: str) -> TableShape:
        return self._head.catalog.tables[name]


def _written(changes: list[bytes], part: str) -> np.ndarray:
    pairs = zip(changes[::2], changes[1::2], strict=True)
    return decode_runs(b"".join(runs for which, runs in pairs if which.decode() == part))


def _replaced() -> StoreUnavailableError:
    return StoreUnavailableError("Redis no longer holds the model that the snapshot was taken of")
