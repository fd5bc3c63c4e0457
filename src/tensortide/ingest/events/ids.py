"""Columns of ids, and the rows that a mode has given them.

Ids are told apart by 96 bits of hash, so that an id becomes a Python string only when it is new.
Among 200 million ids, the chance that any two collide is below 1e-12.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tensortide.core.id_spelling import findable_as
from tensortide.kernels import grouping
from tensortide.state import State, Table
from tensortide.state.id_rows import freed_rows, turnover, vacant_rows

# Secret, so that nobody can make up ids that collide. No result depends on them.
_SEEDS = secrets.randbits(63), secrets.randbits(63)
_WORTH_DEDUPLICATING = 2**16
# polars' sort wakes other threads, so it pays far later than its gather does.
_WORTH_GATHERING, _WORTH_SORTING = 2**6, 2**13


class Ids(NamedTuple):
    """One mode's ids: event i has `names[codes[i]]`. A name may be unused or listed twice."""

    codes: np.ndarray
    """uint32."""
    names: pl.Series
    keys: np.ndarray
    """The names' hashes, uint64 (names, 2)."""

    def texts(self) -> pl.Series:
        return self.names[pl.Series(self.codes)]

    def tolist(self) -> list[str]:
        return self.texts().to_list()

    def recoded(self, codes: np.ndarray) -> "Ids":
        return Ids(codes, self.names, self.keys)


def encode_ids(column: pl.Series) -> Ids:
    """From strings or integers that are spelled as ids already."""
    if len(column) < _WORTH_DEDUPLICATING:
        codes = np.arange(len(column), dtype=np.uint32)
    else:
        codes, places = grouping.number_distinct(*hashes_of(column))
        column = column[places]
    names = column.cast(pl.String)
    return Ids(codes, names, np.column_stack(hashes_of(names)))


def hashed_ids(names: pl.Series) -> Ids:
    """Each of these strings in turn."""
    return Ids(np.arange(len(names), dtype=np.uint32), names, np.column_stack(hashes_of(names)))


def join_ids(parts: Sequence[Ids]) -> Ids:
    pieces, offset = [], 0
    for ids in parts:
        codes, names, keys = ids
        # A few events cut from a large batch must not bring all of its names along.
        if len(codes) < len(keys):
            names, keys = ids.texts(), keys.take(codes, axis=0)
            codes = np.arange(len(codes), dtype=np.uint32)
        pieces.append((codes + np.uint32(offset), names, keys))
        offset += len(keys)
    all_codes, all_names, all_keys = zip(*pieces, strict=True)
    return Ids(np.concatenate(all_codes), pl.concat(all_names), np.concatenate(all_keys))


class IdLookup(NamedTuple):
    rows: np.ndarray
    """Of each event; -1 where the id has none yet."""
    new: list[str]
    """Those ids, sorted."""
    new_keys: np.ndarray


class IdRows:
    """Starts from a mode of a state, and gives out the rows that `add_ids` will."""

    def __init__(self, state: State, mode: int) -> None:
        known = state.ids[mode] if state.ids else []
        self._state, self._mode, self._freed = state, mode, turnover(state, mode).freed
        self._vacant = vacant_rows(state, mode)
        self._slots, self._keys = grouping.new_slots(), Table(2, np.uint64)
        keys = np.column_stack(hashes_of(pl.Series(findable_as(known), dtype=pl.String)))
        self._keys.grow(len(known))
        rows = np.delete(np.arange(len(known)), self._vacant)
        self._assign(keys.take(rows, axis=0), rows)

    @property
    def count(self) -> int:
        return self._keys.size - len(self._vacant)

    def look_up(self, ids: Ids) -> IdLookup:
        self._forget_erased()
        rows, absent = grouping.look_up(self._slots, ids.keys, ids.codes)
        if not absent:
            return IdLookup(rows, [], ids.keys[:0])
        repeated = ids.codes[rows < 0]
        _, places = grouping.number_distinct(*ids.keys.take(repeated, axis=0).T.copy())
        distinct = repeated[places]
        order, new = _in_order(ids.names, distinct)
        return IdLookup(rows, new, ids.keys.take(distinct.take(order), axis=0))

    def add(self, ids: Ids, lookup: IdLookup) -> np.ndarray:
        """Give rows to the new ids, and return every event's row."""
        if count := len(lookup.new):
            reused, self._vacant, size = self._vacant[:count], self._vacant[count:], self._keys.size
            self._keys.grow(size + count - len(reused))
            self._assign(lookup.new_keys, np.append(reused, np.arange(size, self._keys.size)))
            absent = np.flatnonzero(lookup.rows < 0)
            lookup.rows[absent] = grouping.look_up(self._slots, ids.keys, ids.codes[absent])[0]
        return lookup.rows

    def _assign(self, keys: np.ndarray, rows: np.ndarray) -> None:
        self._slots = grouping.with_room(self._slots, self.count)
        grouping.assign(self._slots, keys, rows)
        self._keys.write(rows, keys)

    def _forget_erased(self) -> None:
        freed = turnover(self._state, self._mode).freed
        if freed > self._freed:
            rows = freed_rows(self._state, self._mode, self._freed, freed)
            grouping.remove(self._slots, self._keys.read(rows))
            self._vacant, self._freed = np.append(self._vacant, rows), freed


def _in_order(names: pl.Series, chosen: np.ndarray) -> tuple[Sequence[int] | np.ndarray, list[str]]:
    """What sorts the chosen names by code point, and the result."""
    if len(chosen) > _WORTH_SORTING:
        names = names[chosen]
        order = names.arg_sort()
        return order.to_numpy(), names[order].to_list()
    is_few = len(chosen) <= _WORTH_GATHERING
    texts = list(map(names.item, chosen.tolist())) if is_few else names[chosen].to_list()
    places = sorted(range(len(texts)), key=texts.__getitem__)
    return places, list(map(texts.__getitem__, places))


def hashes_of(column: pl.Series, salt: int = 0) -> list[np.ndarray]:
    return [column.hash(seed ^ salt).to_numpy() for seed in _SEEDS]
