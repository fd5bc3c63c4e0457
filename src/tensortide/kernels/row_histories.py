"""Writing the histories that `state.history` describes.

`log` has the rows that are held, from the one numbered `first` on. `width` and `partners` are as
in `history_entries`.
"""

import numpy as np

from tensortide.kernels.history_entries import (
    absorb_repeats,
    age,
    find_repeats,
    likely_partners,
    new_table,
    note_partners,
    stored_width,
    unpack,
)
from tensortide.kernels.jit import inlined, kernel
from tensortide.kernels.vectors import prefetch_item
from tensortide.state.history import (
    COUNT,
    HEAD,
    LAST,
    LENGTH,
    LOG_COLUMNS,
    NO_OWNER,
    NUMBERS,
    OLDEST,
    ONE,
    OWNER,
    PARTNERS,
    PREVIOUS,
    RUNS,
    SHAPE,
    SLOT_COLUMNS,
    STAMP,
    UNCOUNTED,
    UNSOLVED,
)

BY_OWNER, NOTHING = -1, -2
"""In place of the column that an erasure goes by."""

# A reader takes one step for each run, which costs it about as much as so many entries.
_ENTRIES_PER_RUN, _FEW_RUNS, _MORE_RUNS = 64, 5, 18
_FEW_REPEATS = 8
_AHEAD = 24


@inlined
def _is_to_be_counted(slots: np.ndarray, row: int) -> bool:
    """Here and below, rows differ in their limits so that they do not all fall due at once."""
    has_grown = slots[row, UNCOUNTED] >= (2 + row % 4) * slots[row, PARTNERS]
    return has_grown or slots[row, LENGTH] >= 2 * likely_partners(slots, row) + _FEW_REPEATS


@inlined
def _is_scattered(slots: np.ndarray, row: int) -> bool:
    more = min(slots[row, LENGTH] // _ENTRIES_PER_RUN, _MORE_RUNS + row % 16)
    return slots[row, RUNS] > _FEW_RUNS + row % 4 + more


@inlined
def _run_size(shape: int, width: int) -> int:
    """In rows of the log, with its header."""
    return ((shape >> 2) * stored_width(shape, width) + 2 * LOG_COLUMNS - 1) // LOG_COLUMNS


@inlined
def _link(
    slots: np.ndarray, row: int, out: np.ndarray, at: int, number: int, shape: int, stamp: int
) -> None:
    """Make out[at], which is the log's row of that number, the header of a row's newest run."""
    if not slots[row, RUNS]:
        slots[row, HEAD] = slots[row, OLDEST] = number
    out[at, PREVIOUS], out[at, OWNER] = number - slots[row, HEAD], row
    out[at, SHAPE], out[at, STAMP] = shape, stamp
    slots[row, HEAD] = number
    slots[row, RUNS] += 1
    slots[row, LENGTH] += shape >> 2


@kernel
def room(counts: np.ndarray, width: int, steps: int) -> int:
    """The rows of the log that `append` takes, for a batch of so many time slices."""
    size = 0
    for count in counts:
        size += _run_size(4 * count + (steps > 1), width)
    return size


@kernel
def append(
    out: np.ndarray,
    number: int,
    slots: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    mode: int,
    others: tuple[int, ...],
    codes: tuple[np.ndarray, ...],
    stamps: np.ndarray,
    are_distinct: bool,
) -> np.ndarray:
    """Fill `out`, the log's rows from `number` on, with a run for each slice of a mode. Returns
    the rows that `merge` has to look at."""
    is_dated, width, at, due = len(stamps) > 1, len(others) + NUMBERS, 0, 0
    cursors, found = np.empty(len(rows), np.uint64), np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        if i + _AHEAD < len(rows):
            prefetch_item(slots, rows[i + _AHEAD] * slots.shape[1])
        count, is_new = counts[i], not slots[row, RUNS]
        shape = 4 * count + is_dated
        _link(slots, row, out, at, number + at, shape, stamps[0])
        slots[row, UNCOUNTED] += count
        slots[row, UNSOLVED] += count
        if is_new and are_distinct:
            note_partners(slots, row, count)
        found[due] = row
        due += _is_to_be_counted(slots, row) or _is_scattered(slots, row)
        cursors[i] = LOG_COLUMNS * (at + 1)
        at += _run_size(shape, width)
        for column in range(LOG_COLUMNS):
            out[at - 1, column] = 0

    words, key, time = out.reshape(-1), np.uint64(mode), np.uint64(cells.shape[1] - 1)
    bits, fixed = values.view(np.int32), np.uint64(len(others))
    for entry in range(len(cells)):
        if entry + _AHEAD < len(cells):
            prefetch_item(words, cursors[cells[np.uint64(entry + _AHEAD), key]] + np.uint64(2))
        word = cursors[cells[entry, key]]
        cursors[cells[entry, key]] = word + fixed + np.uint64(1 + is_dated)
        for k in range(len(others)):
            words[word + np.uint64(k)] = codes[k][cells[entry, np.uint64(others[k])]]
        words[word + fixed] = bits[entry]
        if is_dated:
            words[word + fixed + np.uint64(1)] = stamps[cells[entry, time]]
    return found[:due]


@kernel
def merge(
    log: np.ndarray,
    first: int,
    slots: np.ndarray,
    rows: np.ndarray,
    width: int,
    partners: int,
    newest: int,
    is_forced: bool,
    column: int,
    is_erased: np.ndarray,
    bits: int,
) -> tuple[np.ndarray, int]:
    """Join these rows' latest runs where that pays, or all of them if it `is_forced`, without what
    `find_erased` would find. Returns the log's next rows, and how many have gone out of use."""
    total = longest = 0
    for row in rows:
        total += _run_size(4 * slots[row, LENGTH] + NUMBERS - 1, width)
        longest = max(longest, slots[row, LENGTH])
    out, end, freed = np.empty((total, LOG_COLUMNS), np.int32), 0, 0
    entries, lasts = np.empty((longest, width), np.int32), np.empty(longest, np.int32)
    table = new_table(longest)
    for row in rows:
        is_whole, head = is_forced or _is_to_be_counted(slots, row), age(first, slots[row, HEAD])
        at, runs, length, size = head, 0, 0, 0
        # A run is only copied along with half as many later entries, which bounds the copying.
        while runs < slots[row, RUNS] and (
            is_whole or runs < 2 or log[at, SHAPE] >> 2 <= 2 * length
        ):
            runs, length = runs + 1, length + (log[at, SHAPE] >> 2)
            size += _run_size(log[at, SHAPE], width)
            at -= age(0, log[at, PREVIOUS])
        unpack(log, head, length, entries)
        count = _without_erased(entries, length, column, is_erased, bits)
        distinct = find_repeats(entries, count, partners, table, lasts)
        if runs == slots[row, RUNS]:
            note_partners(slots, row, distinct)
        # An entry of several cells takes two more numbers, and then so do all of its run.
        is_shorter = distinct * width <= count * (width - 2)
        if not (is_forced or is_shorter or _is_scattered(slots, row)):
            continue
        numbers = _numbers_needed(entries, count)
        if distinct < count and (is_shorter or numbers == NUMBERS):
            absorb_repeats(entries, count, partners, lasts, newest)
            numbers, kept = NUMBERS, distinct
        else:
            kept = count
        freed += size
        slots[row, HEAD] = first + at
        slots[row, RUNS] -= runs
        slots[row, LENGTH] -= length
        if not kept:
            for field in range(SLOT_COLUMNS):
                slots[row, field] = 0
            continue
        shape = 4 * kept + numbers - 1
        _link(slots, row, out, end, first + len(log) + end, shape, entries[0, width + LAST])
        _pack(out, end, entries, count, lasts, kept < count)
        end += _run_size(shape, width)
    return out[:end], freed


@inlined
def _numbers_needed(entries: np.ndarray, count: int) -> int:
    numbers, width = 1, entries.shape[1]
    for j in range(count):
        if entries[j, width + COUNT] != ONE:
            return NUMBERS
        numbers = 2 if entries[j, width + LAST] != entries[0, width + LAST] else numbers
    return numbers


@inlined
def _pack(
    out: np.ndarray, at: int, entries: np.ndarray, count: int, lasts: np.ndarray, is_merged: bool
) -> None:
    """Write the run whose header is out[at]."""
    words, word = out.reshape(-1), np.uint64(LOG_COLUMNS * (at + 1))
    stored = np.uint64(stored_width(out[at, SHAPE], entries.shape[1]))
    for j in range(count):
        if not is_merged or lasts[j] == j:
            for column in range(stored):
                words[word + column] = entries[j, column]
            word += stored
    while word % np.uint64(LOG_COLUMNS):
        words[word] = 0
        word += np.uint64(1)


@inlined
def _is_listed(is_erased: np.ndarray, row: int) -> bool:
    return row < len(is_erased) and is_erased[row]


@inlined
def _without_erased(
    entries: np.ndarray, count: int, column: int, is_erased: np.ndarray, bits: int
) -> int:
    """Returns how many are left."""
    if column < 0:
        return count if column == NOTHING else 0
    kept = 0
    for j in range(count):
        if bits or not _is_listed(is_erased, entries[j, column]):
            for other in range(entries.shape[1]):
                entries[kept, other] = entries[j, other]
            entries[kept, column] &= ~bits
            kept += 1
    return kept


@kernel
def find_erased(
    log: np.ndarray, width: int, column: int, is_erased: np.ndarray, bits: int
) -> np.ndarray:
    """The start and stop of each run, in use or not, that has in a column any of the `bits` or, if
    there are none, a row that `is_erased`."""
    words, found, at, count = log.reshape(-1), np.empty((len(log) // 2, 2), np.int64), 0, 0
    while at < len(log):
        shape, is_found = log[at, SHAPE], False
        stop, stored = at + _run_size(shape, width), stored_width(shape, width)
        if log[at, OWNER] != NO_OWNER and column == BY_OWNER:
            is_found = _is_listed(is_erased, log[at, OWNER])
        elif log[at, OWNER] != NO_OWNER:
            for j in range(shape >> 2):
                word = words[np.uint64(LOG_COLUMNS * (at + 1) + j * stored + column)]
                is_found |= word & bits != 0 if bits else _is_listed(is_erased, word)
        if is_found:
            found[count, 0], found[count, 1] = at, stop
            count += 1
        at = stop
    return found[:count]


@kernel
def find_owners(log: np.ndarray, width: int) -> np.ndarray:
    """Of each of these runs."""
    owners, at, count = np.empty(len(log) // 2, np.int64), 0, 0
    while at < len(log):
        owners[count], count = log[at, OWNER], count + (log[at, OWNER] != NO_OWNER)
        at += _run_size(log[at, SHAPE], width)
    return owners[:count]


@kernel
def find_oldest(
    log: np.ndarray, first: int, slots: np.ndarray, width: int, work: int
) -> tuple[np.ndarray, int]:
    """The rows that use the log's first runs, and where those end. Passing over the runs and
    copying those rows' entries costs about `work`, in rows of the log."""
    rows, at, count = np.empty(min(len(log), work), np.int64), 0, 0
    while at < len(log) and at < work:
        row = log[at, OWNER]
        if row != NO_OWNER and slots[row, RUNS] and age(first, slots[row, OLDEST]) == at:
            rows[count], count, work = row, count + 1, work - slots[row, LENGTH]
        at += _run_size(log[at, SHAPE], width)
    return rows[:count], at
