"""The faded counts of each row's cells, which rankings keep after its slot."""

import numpy as np

from tensortide.kernels.history_entries import age
from tensortide.kernels.jit import inlined, kernel
from tensortide.state.history import SLOT_COLUMNS


@kernel
def add_activity(
    slots: np.ndarray,
    rows: np.ndarray,
    cells: np.ndarray,
    mode: int,
    other: int,
    other_counts: np.ndarray,
    weights: np.ndarray,
    stamps: np.ndarray,
    half_lives: np.ndarray,
    newest: int,
) -> None:
    """After its slot, a row has its counts as float32, faded to its last window, and then the
    stamps of its last window and its first. A cell whose slice of the `other` mode has n cells
    counts weights[n - 1], or the last of them."""
    of_other = np.empty(len(other_counts), np.float32)
    for i, count in enumerate(other_counts):
        of_other[i] = weights[min(count, len(weights)) - 1]
    sums, steps = np.zeros(len(rows)), np.zeros(len(rows), np.uint32)
    fadings, time = np.ones(len(half_lives) + 1), np.uint64(cells.shape[1] - 1)
    for entry in range(len(cells)):
        i = cells[entry, np.uint64(mode)]
        if len(stamps) > 1 and steps[i] != cells[entry, time]:
            if sums[i]:
                _count(slots, rows[i], sums[i], stamps[steps[i]], half_lives, fadings, newest)
            sums[i], steps[i] = 0, cells[entry, time]
        sums[i] += of_other[cells[entry, np.uint64(other)]]
    for i, row in enumerate(rows):
        _count(slots, row, sums[i], stamps[steps[i]], half_lives, fadings, newest)


@inlined
def _count(
    slots: np.ndarray,
    row: int,
    weight: float,
    stamp: int,
    half_lives: np.ndarray,
    fadings: np.ndarray,
    newest: int,
) -> None:
    """`fadings` keeps the last that were worked out, followed by 1 more than their gap."""
    last = SLOT_COLUMNS + len(half_lives)
    if slots[row, last - 1] == 0:
        slots[row, last] = slots[row, last + 1] = stamp
    gap = age(slots[row, last], newest) - age(stamp, newest)
    if abs(gap) + 1 != fadings[-1]:
        fadings[-1] = abs(gap) + 1
        for h in range(len(half_lives)):
            fadings[h] = np.exp2(max(-abs(gap) / half_lives[h], -60.0))
    for h in range(len(half_lives)):
        old = np.int32(slots[row, SLOT_COLUMNS + h]).view(np.float32)
        new = old * fadings[h] + weight if gap > 0 else old + weight * fadings[h]
        slots[row, SLOT_COLUMNS + h] = np.float32(new).view(np.int32)
    if gap > 0:
        slots[row, last] = stamp
    if age(stamp, newest) > age(slots[row, last + 1], newest):
        slots[row, last + 1] = stamp
