"""Giving rows to ids and taking them back, and telling which rows have changed hands."""

import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from tensortide.core.id_spelling import respell
from tensortide.core.positions import distinct
from tensortide.state.keys import HasMeta
from tensortide.state.schema.erasure import FREED, REUSED
from tensortide.state.schema.events import EARLIER_SPELLINGS
from tensortide.state.state import State

VACANT = ""
"""Stands in a mode's ids for a row that has none. No id is empty."""

_FEWEST_REMEMBERED = 2**16
_IDS_AT_ONCE = 4096
_NONE = np.arange(0)


class Turnover(NamedTuple):
    """How many rows of a mode have ever been freed, and how many of them given out again."""

    freed: int = 0
    reused: int = 0


def turnover(state: State, mode: int) -> Turnover:
    table = FREED.at(mode=mode).find(state)
    return Turnover(table.size, reused_count(state, mode)) if table else Turnover()


def reused_count(model: HasMeta, mode: int) -> int:
    return REUSED.at(mode=mode).get(model, 0)


def freed_rows(state: State, mode: int, start: int, stop: int) -> np.ndarray:
    """Between two counts of `Turnover`."""
    if start >= stop:
        return _NONE
    table = FREED.at(mode=mode).get(state)
    return table.data[start - table.first : stop - table.first, 0].astype(np.int64)


def vacant_rows(state: State, mode: int) -> np.ndarray:
    """In the order in which they will be given out."""
    now = turnover(state, mode)
    return freed_rows(state, mode, now.reused, now.freed)


def id_count(state: State, mode: int) -> int:
    now = turnover(state, mode)
    return len(state.ids[mode]) - (now.freed - now.reused)


def search_ids(state: State, mode: int, wanted: Container[str]) -> dict[int, str]:
    """The rows of these ids, in any spelling, with the id of each. Reads all of the mode's."""
    ids = state.ids[mode]
    spelled = map(respell, ids) if EARLIER_SPELLINGS.exists(state) else ids
    return {row: name for row, name in enumerate(spelled) if name in wanted}


def rows_for_new(state: State, mode: int, count: int) -> np.ndarray:
    """The rows that `add_ids` would give to so many."""
    now, size = turnover(state, mode), len(state.ids[mode])
    reused = freed_rows(state, mode, now.reused, min(now.reused + count, now.freed))
    return np.append(reused, np.arange(size, size + count - len(reused)))


def add_ids(state: State, mode: int, new: Sequence[str]) -> None:
    """Vacant rows are filled first."""
    ids, now = state.ids[mode], turnover(state, mode)
    if count := min(len(new), now.freed - now.reused):
        for row, name in zip(rows_for_new(state, mode, count).tolist(), new, strict=False):
            ids[row] = name
        REUSED.at(mode=mode).set(state, now.reused + count)
        remembered = max(_FEWEST_REMEMBERED, len(ids))
        FREED.at(mode=mode).get(state).drop_before(now.reused + count - remembered)
    ids.extend(new[count:])


def vacate(state: State, mode: int, rows: np.ndarray) -> None:
    """Distinct rows that have ids. Nothing else may refer to them any more."""
    ids = state.ids[mode]
    for row in rows.tolist():
        ids[row] = VACANT
    FREED.at(mode=mode).open(state, 1, np.int32).append(rows[:, None])


def changed_rows(state: State, mode: int, since: Turnover, size: int) -> np.ndarray:
    """The sorted rows whose ids may differ from when the mode had this turnover and size."""
    now, added = turnover(state, mode), np.arange(size, len(state.ids[mode]))
    if now == since:
        return added
    if FREED.at(mode=mode).get(state).first > since.reused:
        return np.arange(len(state.ids[mode]))
    ranges = (freed_rows(state, mode, *counts) for counts in zip(since, now, strict=True))
    return distinct(np.concatenate([*ranges, added]))


class IdIndex:
    """The row of each of a mode's ids, kept up at a cost that follows what has changed."""

    def __init__(self, mode: int) -> None:
        self.rows: dict[str, int] = {}
        self._mode, self._turnover = mode, Turnover()
        self._indexed: list[str] = []

    def for_later(self, state: State) -> "IdIndex":
        """One that can catch up with a later version of the same model, while this one stays."""
        now = turnover(state, self._mode), len(state.ids[self._mode])
        if now == (self._turnover, len(self._indexed)):
            return self
        later = IdIndex(self._mode)
        later.rows, later._indexed = self.rows.copy(), self._indexed.copy()
        later._turnover = self._turnover
        return later

    def catch_up(self, state: State) -> None:
        """With a later version of the same model."""
        ids, indexed, now = state.ids[self._mode], self._indexed, turnover(state, self._mode)
        size = len(indexed)
        if now == self._turnover and size == len(ids):
            return
        changed = changed_rows(state, self._mode, self._turnover, size)
        earlier = changed[changed < size].tolist()
        for row in earlier:
            self.rows.pop(indexed[row], None)
        for row in earlier:
            indexed[row] = ids[row]
            self.rows[ids[row]] = row
        indexed += ids[size:]
        # Between two pieces, other threads get the interpreter.
        for start in range(size, len(ids), _IDS_AT_ONCE):
            self.rows.update(zip(ids[start : start + _IDS_AT_ONCE], itertools.count(start)))
        self.rows.pop(VACANT, None)
        self._turnover = now
