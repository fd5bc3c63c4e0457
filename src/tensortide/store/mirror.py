"""A local copy of a model in Redis, brought up to date by fetching what has changed."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import msgspec
import numpy as np

from tensortide.core.positions import cut_at_multiples, union
from tensortide.errors import DamagedModelError
from tensortide.state import State, Table
from tensortide.state.migrations import FORMAT, migrated
from tensortide.store.connection import Connection
from tensortide.store.layout import Catalog, Head, as_slices, decode_runs, pack_runs, unpack_runs

EVERYTHING = ("",)
# So many short runs hold Redis up for about 2 ms. So do as many times these bytes, or these ids.
_RUNS_PER_REQUEST = 2**9
_BYTES_PER_RUN, _IDS_PER_RUN = 2**11, 8
_ROUNDS_IN_PIECES = 4


class Mirror:
    """The model in the current format, with at least the parts whose names start with `parts`.

    Never writes. While Redis has an earlier format, each new version is migrated in memory.
    """

    def __init__(self, connection: Connection, parts: tuple[str, ...] = EVERYTHING) -> None:
        self._stored = StoredCopy(connection, parts)
        self.head: Head | None = None
        """Its meta and catalog describe `state`."""
        self.state = State()
        """Changed in place by `refresh`, or replaced."""

    def follow(self, parts: tuple[str, ...]) -> None:
        """Hold these parts too, from the next refresh on."""
        self._stored.follow(parts)

    def refresh(self, stamp: str | None = None) -> Head | None:
        """Catch up; one round trip if nothing has changed, or none if `stamp`, just read from
        Redis, shows that. None if Redis holds no model."""
        before = self._stored.head
        if before and self.head and before.stamp == stamp:
            return self.head
        head, state = self._stored.refresh(), self._stored.state
        if head is None or head.format == FORMAT:
            self.head, self.state = head, state
        elif head is not before or self.head is None:
            self.head = None  # So that a migration that raises is tried again.
            self.state = state = migrated(state, head.format)
            self.head = head._replace(meta=state.meta, catalog=Catalog.of(state))
        return self.head


class StoredCopy:
    """Holds the parts whose names start with one of `parts`, such as "ids:" or "table:factor/",
    as Redis has them. Of an earlier format it holds all, since a migration may read any.

    A large model is read in pieces, so that Redis is never held up, and then what was committed
    meanwhile. After a few such rounds each piece comes with all that was committed since the one
    before, so the copy ends at one version however busy the writer is.
    """

    def __init__(self, connection: Connection, parts: tuple[str, ...] = EVERYTHING) -> None:
        self._connection, self.parts = connection, parts
        self.head: Head | None = None
        self.state = State()
        """Changed in place by `refresh`, or replaced if the model has another history now."""

    def follow(self, parts: tuple[str, ...]) -> None:
        """Hold these parts too, from the next refresh on."""
        if new := tuple(part for part in parts if not part.startswith(self.parts)):
            self.parts += new
            self._forget()

    def refresh(self) -> Head | None:
        """Catch up; one round trip if nothing has changed. None if Redis holds no model."""
        try:
            while not self._catch_up():
                self._forget()
        except BaseException:
            self._forget()
            raise
        return self.head

    @property
    def _held(self) -> tuple[str, ...]:
        return EVERYTHING if self.head and self.head.format < FORMAT else self.parts

    def _forget(self) -> None:
        self.head, self.state = None, State()

    def _catch_up(self) -> bool:
        """False if the log of changes broke off, or the format changed, while we read."""
        reply = self._connection.run("poll", *(self.head[:2] if self.head else (0, "")))
        if reply is None:
            self._forget()
        if not reply:
            return True
        head, changes = Head.parse(reply[0]), reply[1]
        if changes is None or (self.head and self.head.format != head.format):
            self._forget()
            changes = _all_parts(head.catalog)
        self._reshape(head)
        for rounds in count():
            changes = self._read(head, changes, rounds >= _ROUNDS_IN_PIECES)
            if not changes:
                break
            head = self.head or head
        return changes is not None

    def _read(self, head: Head, wanted: list[bytes], is_last: bool) -> list[bytes] | None:
        """Fetch parts and their runs. Returns those that are still to be fetched, or None if the
        copy has to start again."""
        followed, later = msgspec.json.encode(self._held) if is_last else b"", list[bytes]()
        for request in _requests(head.catalog, _held_runs(wanted, self._held)):
            reply = self._connection.run("read", head.version, head.stamp, followed, *request)
            if reply is None:
                return None
            before, head = head, Head.parse(reply[0])
            if head.format != before.format:
                return None
            self._reshape(head)
            later += [] if is_last else reply.pop()
            for part, runs, content in reply[1:]:
                self._fill(head.catalog, part.decode(), runs, content)
        return later

    def _reshape(self, head: Head) -> None:
        """Give the copy the parts and sizes of `head`."""
        state, catalog = self.state, head.catalog
        before = self.head.catalog.tables if self.head else {}
        self.head, state.meta = head, head.meta
        state.arrays = {name: a for name, a in state.arrays.items() if name in catalog.arrays}
        state.tables = {name: t for name, t in state.tables.items() if name in catalog.tables}
        for name, shape in catalog.tables.items():
            if f"table:{name}".startswith(self._held):
                if name not in before or before[name].born != shape.born:
                    state.tables[name] = Table(shape.columns, shape.dtype, shape.first)
                state.tables[name].grow(shape.size)
                state.tables[name].drop_before(shape.first)
        state.ids += [[] for _ in catalog.ids[len(state.ids) :]]
        for mode, size in enumerate(catalog.ids):
            if f"ids:{mode}".startswith(self._held):
                state.ids[mode] += [""] * (size - len(state.ids[mode]))

    def _fill(self, catalog: Catalog, part: str, runs: bytes, content: Any) -> None:
        kind, _, name = part.partition(":")
        if kind == "ids":
            ids, names = self.state.ids[int(name)], iter(msgspec.json.decode(content))
            for run in as_slices(runs):
                ids[run] = islice(names, run.stop - run.start)
        elif kind == "table":
            table, rows = self.state.tables[name], decode_runs(runs)
            rows = rows[(rows >= table.first) & (rows < table.size)]
            values = np.frombuffer(b"".join(content), table.data.dtype)
            table.write(rows, values.reshape(len(rows), table.data.shape[1]))
        else:
            shape = catalog.arrays[name]
            try:
                array = np.frombuffer(content, shape.dtype).reshape(shape.shape)
            except ValueError:
                key = self._connection.prefix + part
                raise DamagedModelError(f"{key} in Redis has the wrong length") from None
            self.state.arrays[name] = array.copy()


def _all_parts(catalog: Catalog) -> list[bytes]:
    """As the log of changes would list them."""
    sizes = {f"array:{name}": (0, 0) for name in catalog.arrays}
    sizes |= {f"table:{name}": (shape.first, shape.size) for name, shape in catalog.tables.items()}
    sizes |= {f"ids:{mode}": (0, size) for mode, size in enumerate(catalog.ids)}
    return [x for part, run in sizes.items() for x in (part.encode(), pack_runs(np.array(run)))]


def _held_runs(changes: list[bytes], held: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray]]:
    written = defaultdict(set)
    for part, runs in zip(changes[::2], changes[1::2], strict=True):
        written[part.decode()].add(runs)
    for name, pieces in written.items():
        if name.startswith(held):
            found = unpack_runs(b"".join(pieces))
            yield name, union(found[found[:, 0] < found[:, 1]])


def _requests(
    catalog: Catalog, wanted: Iterator[tuple[str, np.ndarray]]
) -> Iterator[list[str | bytes]]:
    request: list[str | bytes] = []
    work = 0.0
    for part, runs in wanted:
        kind, _, name = part.partition(":")
        if kind == "array":
            request += part, b""
        elif len(runs) and (kind == "ids" or name in catalog.tables):
            row_work = 1 / _IDS_PER_RUN
            if kind == "table":
                row_work = max(catalog.tables[name].row_bytes, 1) / _BYTES_PER_RUN
            runs = cut_at_multiples(runs, max(1, int(_RUNS_PER_REQUEST / 4 / row_work)))
            totals = work + (1 + row_work * (runs[:, 1] - runs[:, 0])).cumsum()
            *full, last = np.split(
                runs, np.flatnonzero(np.diff(totals // _RUNS_PER_REQUEST, prepend=0)) + 1
            )
            for piece in full:
                yield [*request, part, pack_runs(piece)]
                request = []
            if len(last):
                request += part, pack_runs(last)
            work = totals[-1] % _RUNS_PER_REQUEST
    if request:
        yield request
