"""Working out what a commit has to write. Needs no server."""

import secrets
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from tensortide.state import State
from tensortide.state.id_rows import Turnover, changed_rows, turnover
from tensortide.state.schema.events import COUNTS
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING
from tensortide.store.layout import Catalog, Head, as_slices, encode_meta, encode_runs, pack_runs
from tensortide.store.table_writes import WholeBlock, table_writes

_NO_STAMP = "0" * 16
# The log of changes is for readers that are behind. It holds about this many bytes.
_LOG_BYTES = 2**24
# While a window is open, the services commit a small checkpoint every second.
_LOG_ENTRIES = (16, 4096)
_IDS_PER_WRITE = 2**15


class Commit(NamedTuple):
    """One step from version to version. Until it is `copied`, the state must not change."""

    parent: str
    stamp: str
    version: int
    meta: bytes
    catalog: bytes
    writes: dict[str, bytes | WholeBlock]
    """The content of each by its name, as lua/writes.lua describes them."""
    patches: dict[str, list[int]]
    """For each table, the first block of each of its patches."""
    changes: dict[str, bytes]
    """The runs that are written of each part."""

    @property
    def size(self) -> int:
        return sum(map(len, self.writes.values()))

    def copied(self) -> "Commit":
        return self._replace(writes={name: bytes(each) for name, each in self.writes.items()})

    def log_entry(self) -> tuple[bytes, int]:
        """What readers learn of this commit, and how many such entries the log may hold."""
        fields = [self.parent.encode()]
        for part, runs in self.changes.items():
            for field in (part.encode(), runs):
                fields += len(field).to_bytes(4, "little"), field
        entry = b"".join(fields)
        fewest, most = _LOG_ENTRIES
        return entry, max(fewest, min(most, _LOG_BYTES // len(entry)))


class CommitPlanner:
    """Remembers the version last planned, starting from `state` as it was loaded at `head`."""

    def __init__(self, head: Head | None, state: State) -> None:
        self._version, self._stamp = (head.version, head.stamp) if head else (0, _NO_STAMP)
        self._remember(state, head.catalog if head else Catalog())
        for table in state.tables.values():
            table.take_changed_runs()

    def _remember(self, state: State, catalog: Catalog) -> None:
        self._catalog, self._tables, self._arrays = catalog, dict(state.tables), dict(state.arrays)
        self._turnovers = {mode: turnover(state, mode) for mode in range(len(state.ids))}
        progress = CHECKPOINT.name, COUNTS.name
        self._values = encode_meta({k: v for k, v in state.meta.items() if k not in progress})

    def plan(self, state: State) -> Commit:
        stamp, meta = secrets.token_hex(8), encode_meta(state.meta)
        commit = Commit(self._stamp, stamp, self._version + 1, meta, b"", {}, {}, {})
        before, values = self._catalog, self._values
        catalog = replace(Catalog.of(state, partial(self._born, state)), revision=before.revision)
        self._plan_tables(commit, state, catalog)
        self._plan_arrays(commit, state)
        self._plan_ids(commit, state)
        self._version, self._stamp = commit.version, commit.stamp
        self._remember(state, catalog)
        is_same = _but_for_progress(catalog) == _but_for_progress(before) and values == self._values
        if not is_same or commit.changes.keys() - {WAITING.part}:
            self._catalog = replace(catalog, revision=commit.stamp)
        return commit._replace(catalog=msgspec.json.encode(self._catalog))

    def _born(self, state: State, name: str) -> int:
        same = self._tables.get(name) is state.tables[name]
        return self._catalog.tables[name].born if same else self._version + 1

    def _plan_tables(self, commit: Commit, state: State, catalog: Catalog) -> None:
        for name, before in self._catalog.tables.items():
            after = catalog.tables.get(name)
            for block in _outside(before.blocks, after.blocks if after else range(0)):
                commit.writes[f"delete:table:{name}:{block}"] = b""
        for name, table in state.tables.items():
            stored = self._catalog.tables[name] if self._tables.get(name) is table else None
            blocks, patches, runs = table_writes(table, catalog.tables[name], stored)
            commit.writes.update((f"table:{name}:{n}", content) for n, content in blocks.items())
            commit.writes.update((f"patch:{name}:{n}", p.content) for n, p in enumerate(patches))
            if patches:
                commit.patches[name] = [patch.first_block for patch in patches]
            if len(runs):
                commit.changes[f"table:{name}"] = pack_runs(runs)

    def _plan_arrays(self, commit: Commit, state: State) -> None:
        for name in self._arrays.keys() - state.arrays.keys():
            commit.writes[f"delete:array:{name}"] = b""
        for name, array in state.arrays.items():
            if self._arrays.get(name) is not array:
                commit.writes[f"array:{name}"] = array.tobytes()
                commit.changes[f"array:{name}"] = b""

    def _plan_ids(self, commit: Commit, state: State) -> None:
        known = dict(enumerate(self._catalog.ids))
        for mode, ids in enumerate(state.ids):
            since = self._turnovers.get(mode, Turnover())
            changed = changed_rows(state, mode, since, known.get(mode, 0))
            for at in range(0, len(changed), _IDS_PER_WRITE):
                piece = changed[at : at + _IDS_PER_WRITE]
                commit.writes[f"ids:{mode}:{at}"] = _encode_ids(ids, piece)
            if len(changed):
                commit.changes[f"ids:{mode}"] = encode_runs(changed)


def _outside(blocks: range, kept: range) -> Iterator[int]:
    yield from range(blocks.start, min(blocks.stop, kept.start))
    yield from range(max(blocks.start, kept.stop), blocks.stop)


def _encode_ids(ids: list[str], rows: np.ndarray) -> bytes:
    return msgspec.json.encode([(run.start, ids[run]) for run in as_slices(encode_runs(rows))])


def _but_for_progress(catalog: Catalog) -> Catalog:
    return replace(catalog, arrays={k: v for k, v in catalog.arrays.items() if k != WAITING.name})
