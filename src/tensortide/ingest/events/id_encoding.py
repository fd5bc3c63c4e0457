"""Columns of any type as ids, with what is wrong with each."""

import numpy as np
import polars as pl

from tensortide.core.id_spelling import may_need_respelling, respell
from tensortide.core.limits import MAX_ID_BYTES
from tensortide.ingest.cells import NULL_MARK, UNUSABLE, as_text, plain_column
from tensortide.ingest.events.ids import Ids, hashed_ids, hashes_of
from tensortide.kernels import grouping
from tensortide.state.table import Table

PROBLEMS = (
    "",
    "is missing",
    "is not a string or a number",
    "is empty",
    f"is longer than {MAX_ID_BYTES} bytes",
    "holds a NUL character",
)
_MISSING, _NO_ID, _EMPTY, _TOO_LONG, _WITH_NUL = range(1, len(PROBLEMS))
_WORTH_DEDUPLICATING = 2**16
_UNUSUAL = r"^ | $|\.0+$|[^ -~]"


class IdDictionary:
    """Numbers the cells of one column after another. Only a new one is spelled and checked."""

    def __init__(self) -> None:
        self._slots = grouping.new_slots()
        self._names = pl.Series(dtype=pl.String)
        self._keys = Table.of(np.empty((0, 2), np.uint64))
        self._problems = Table.of(np.empty((0, 1), np.uint8))

    def encode(self, column: pl.Series) -> tuple[Ids, np.ndarray]:
        """As `encode_column`. The names include those of all earlier columns, under their codes."""
        column = plain_column(column)
        known = len(self._names)
        # A date and an integer may have the same bits.
        first, second = hashes_of(column, hash(column.dtype) % 2**32)
        self._slots, codes, places = grouping.number_further(self._slots, known, first, second)
        if len(places):
            names, problems = _checked(column[places])
            # Picking from many chunks is slow, and joining them each time is too.
            is_due = 8 * len(names) > known or self._names.n_chunks() >= 8
            self._names = pl.concat([self._names, names], rechunk=is_due)
            self._keys.append(np.column_stack(hashes_of(names)))
            self._problems.append(problems[:, None])
        return Ids(codes, self._names, self._keys.data), self._problems.data[:, 0]


def encode_column(column: pl.Series) -> tuple[Ids, np.ndarray]:
    """The ids, and for each of their names its place in PROBLEMS."""
    if len(column) >= _WORTH_DEDUPLICATING:
        return IdDictionary().encode(column)
    names, problems = _checked(column)
    return hashed_ids(names), problems


def _checked(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    names, problems = as_text(column).alias(""), np.zeros(len(column), np.uint8)
    if len(names) >= _WORTH_DEDUPLICATING and names.str.len_bytes().gt(MAX_ID_BYTES).any():
        # Many rows may share one long text.
        names = names.str.head(2 * MAX_ID_BYTES)
    if len(names) and not column.dtype.is_numeric():
        # One search through all the names is far quicker than one for each.
        lengths, joined = _lengths_and_bytes(names)
        if may_need_respelling(joined):
            names = _respelled(names)
            lengths, joined = _lengths_and_bytes(names)
        problems[lengths == 0] = _EMPTY
        problems[lengths > MAX_ID_BYTES] = _TOO_LONG
        if b"\0" in joined:
            problems[_mask(names.str.contains("\0", literal=True))] = _WITH_NUL
        if b"\\" in joined:
            problems[_mask(names == NULL_MARK)] = _MISSING
    if column.dtype.is_float() or problems.any():
        problems[_mask(names == UNUSABLE)] = _NO_ID
    if names.has_nulls():
        problems[names.is_null().to_numpy()] = _MISSING
    return names, problems


def _lengths_and_bytes(names: pl.Series) -> tuple[np.ndarray, bytes]:
    texts = names.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.diff(bounds), data.to_pybytes()[bounds[0] : bounds[-1]]


def _respelled(names: pl.Series) -> pl.Series:
    unusual = names.str.contains(_UNUSUAL).arg_true()
    if not len(unusual):
        return names
    return names.clone().scatter(unusual, pl.Series(list(map(respell, names[unusual].to_list()))))


def _mask(condition: pl.Series) -> np.ndarray:
    return condition.fill_null(False).to_numpy()
