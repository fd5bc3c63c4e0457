"""Copies of one version of a model in Redis that never change, so that threads can share them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tensortide.state import State, Table
from tensortide.state.id_rows import Turnover, turnover
from tensortide.state.migrations import FORMAT
from tensortide.state.schema.anomalies import CAUSES
from tensortide.store.connection import Connection
from tensortide.store.layout import Catalog, Head
from tensortide.store.mirror import EVERYTHING, Mirror
from tensortide.store.remote_parts import MOST_FETCHED, RemoteIds, RemoteTable
from tensortide.store.remote_reader import GuardedConnection, Outdated, RemoteReader


class FrozenModel(NamedTuple):
    state: State
    """What it does not hold is a `RemoteTable` or `RemoteIds`."""
    catalog: Catalog
    version: int | None = None
    held: tuple[str, ...] = EVERYTHING
    reader: RemoteReader | None = None
    """Versions that differ only in the services' checkpoint share one."""
    lineage: int = 0
    """Shared by the versions that one mirror has followed, each from the one before. 0 is none."""


class SnapshotMaker:
    """`connection` copies the model; `lookups` serves the snapshots' reads of what they lack."""

    def __init__(self, connection: Connection, lookups: GuardedConnection) -> None:
        self._connection, self._lookups = connection, lookups
        self._parts: tuple[str, ...] = ()
        self._mirror = Mirror(connection, self._parts)
        self._head: Head | None = None
        self._origin: State | None = None
        self._lineage = 0
        self._reader: RemoteReader | None = None
        self._copies: dict[str, tuple[Table, Table]] = {}
        self._names: dict[int, dict[int, str]] = {}
        self._turnovers: dict[int, Turnover] = {}

    def take(self, choose_parts: Callable[[Head], tuple[str, ...]]) -> FrozenModel | None:
        """The latest version, or None if that is the one last taken."""
        while head := self._mirror.refresh():
            # Of an earlier format, a mirror holds all anyway.
            if head.format < FORMAT or (parts := choose_parts(head)) == self._parts:
                break
            self._parts, self._mirror = parts, Mirror(self._connection, parts)
        if head is None:
            raise self._connection.missing_model()
        if head is self._head:
            return None
        frozen = self._freeze(head, self._parts if head.format == FORMAT else EVERYTHING)
        self._head = head
        return frozen

    def _freeze(self, head: Head, held: tuple[str, ...]) -> FrozenModel:
        moving, catalog = self._mirror.state, head.catalog
        reader = self._reader
        if reader is None or moving is not self._origin or not reader.follow(head):
            reader = self._reader = RemoteReader(self._lookups, head)
        if moving is not self._origin:
            # The mirror has started afresh, perhaps from a model with other ids.
            self._origin, self._names, self._lineage = moving, {}, self._lineage + 1
        self._copies = {name: (t, self._copy(name, t)) for name, t in moving.tables.items()}
        tables: dict[str, Any] = {
            name: self._copies[name][1]
            if name in self._copies
            else RemoteTable(reader, name, shape)
            for name, shape in catalog.tables.items()
        }
        ids: list[Any] = [
            list(moving.ids[mode])
            if f"ids:{mode}".startswith(held)
            else RemoteIds(reader, mode, count, self._names_in_causes(head, mode))
            for mode, count in enumerate(catalog.ids)
        ]
        state = State(dict(moving.meta), dict(moving.arrays), tables, ids)
        return FrozenModel(state, catalog, head.version, held, reader, self._lineage)

    def _copy(self, name: str, table: Table) -> Table:
        """Snapshots share the tables that have not changed."""
        original, copy = self._copies.get(name, (None, table))
        is_same = original is table and (copy.first, copy.size) == (table.first, table.size)
        has_changed = len(table.take_changes())
        return copy if is_same and not has_changed else Table.of(table.data.copy(), table.first)

    def _names_in_causes(self, head: Head, mode: int) -> dict[int, str]:
        """So that the latest anomalies can be explained while Redis is away."""
        known, table = self._names.get(mode, {}), CAUSES.find(self._mirror.state)
        if (now := turnover(self._mirror.state, mode)) != self._turnovers.get(mode):
            known, self._turnovers[mode] = {}, now
        rows = set(table.data[-MOST_FETCHED:, mode].astype(int).tolist()) if table else set()
        if new := [row for row in rows if row >= 0 and row not in known]:
            with suppress(Outdated):
                names = RemoteReader(GuardedConnection(self._connection), head).names(mode, new)
                known = known | dict(zip(new, names, strict=True))
        self._names[mode] = {row: known[row] for row in rows if row in known}
        return dict(self._names[mode])
