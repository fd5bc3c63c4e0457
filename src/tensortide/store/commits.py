"""Working out what a commit has to write. Needs no server."""

import secrets
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from tensortide.state import State
from tensortide.state.id_rows import Turnover, changed_rows, turnover
from tensortide.store.layout import Catalog, Head, as_slices, encode_meta, encode_runs

_NO_STAMP = "0" * 16
# The log of changes is for readers that are behind. It holds about this many bytes.
_LOG_BYTES = 2**24
# While a window is open, the services commit a small checkpoint every second.
_LOG_ENTRIES = (16, 4096)


class Write(NamedTuple):
    """A call of one of the `write` functions in lua/commit.lua."""

    kind: str
    name: str
    where: bytes = b""
    content: bytes = b""


class Commit(NamedTuple):
    """One step from version to version. It shares no memory with the state."""

    parent: str
    stamp: str
    version: int
    meta: bytes
    catalog: bytes
    writes: list[Write]

    @property
    def size(self) -> int:
        """About how many bytes it takes to send."""
        parts = sum(len(w.name) + 2 * len(w.where) + len(w.content) for w in self.writes)
        return len(self.meta) + len(self.catalog) + parts

    def log_entry(self) -> tuple[bytes, int]:
        """What readers learn of this commit, and how many such entries the log may hold."""
        fields = [self.parent.encode()]
        for write in self.writes:
            if write.kind in ("table", "array", "ids"):
                for field in (f"{write.kind}:{write.name}".encode(), write.where):
                    fields += len(field).to_bytes(4, "little"), field
        entry = b"".join(fields)
        fewest, most = _LOG_ENTRIES
        return entry, max(fewest, min(most, _LOG_BYTES // len(entry)))


class CommitPlanner:
    """Remembers the version last planned, starting from `state` as it was loaded at `head`."""

    def __init__(self, head: Head | None, state: State) -> None:
        self._version, self._stamp = (head.version, head.stamp) if head else (0, _NO_STAMP)
        self._catalog = head.catalog if head else Catalog()
        self._tables, self._arrays = dict(state.tables), dict(state.arrays)
        self._turnovers = _turnovers(state)
        for table in state.tables.values():
            table.take_changes()

    def plan(self, state: State) -> Commit:
        meta = encode_meta(state.meta)
        catalog = Catalog.of(state, partial(self._born, state))
        writes = [
            *self._block_writes(catalog),
            *self._row_writes(state, catalog),
            *self._array_writes(state),
            *self._id_writes(state, catalog),
        ]
        parent, self._stamp = self._stamp, secrets.token_hex(8)
        self._version += 1
        self._turnovers = _turnovers(state)
        self._catalog, self._tables, self._arrays = catalog, dict(state.tables), dict(state.arrays)
        return Commit(
            parent, self._stamp, self._version, meta, msgspec.json.encode(catalog), writes
        )

    def _born(self, state: State, name: str) -> int:
        same = self._tables.get(name) is state.tables[name]
        return self._catalog.tables[name].born if same else self._version + 1

    def _block_writes(self, catalog: Catalog) -> Iterator[Write]:
        """Free the blocks that hold no row any more, and make zeroed ones for new rows."""
        for name in sorted(self._catalog.tables.keys() | catalog.tables.keys()):
            before, after = self._catalog.tables.get(name), catalog.tables.get(name)
            old, new = (shape.blocks if shape else range(0) for shape in (before, after))
            if before and after and before.born == after.born and old and new:
                old, new = old[: new.start - old.start], new[max(0, old.stop - new.start) :]
            yield from (Write("delete", f"table:{name}:{block}") for block in old)
            yield from (Write("block", name, b"%d" % block) for block in new)

    def _row_writes(self, state: State, catalog: Catalog) -> Iterator[Write]:
        for name, table in state.tables.items():
            changed = table.take_changes()
            if self._tables.get(name) is not table:
                changed = np.arange(table.first, table.size)
            for rows in catalog.pieces(f"table:{name}", changed):
                yield Write("table", name, encode_runs(rows), table.read(rows).tobytes())

    def _array_writes(self, state: State) -> Iterator[Write]:
        for name in sorted(self._arrays.keys() - state.arrays.keys()):
            yield Write("delete", f"array:{name}")
        for name, array in state.arrays.items():
            if self._arrays.get(name) is not array:
                yield Write("array", name, content=array.tobytes())

    def _id_writes(self, state: State, catalog: Catalog) -> Iterator[Write]:
        known = dict(enumerate(self._catalog.ids))
        for mode, ids in enumerate(state.ids):
            since = self._turnovers.get(mode, Turnover())
            changed = changed_rows(state, mode, since, known.get(mode, 0))
            for rows in catalog.pieces(f"ids:{mode}", changed):
                runs = encode_runs(rows)
                names = chain.from_iterable(ids[run] for run in as_slices(runs))
                yield Write("ids", str(mode), runs, msgspec.json.encode(list(names)))


def _turnovers(state: State) -> dict[int, Turnover]:
    return {mode: turnover(state, mode) for mode in range(len(state.ids))}
