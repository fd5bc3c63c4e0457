"""The MTTKRPs of a large batch, with neighbouring small modes joined into one.

A joint mode's rows are the Khatri-Rao product of its members' rows, so every other pass reads one
row for them all. Its own MTTKRP takes one pass and gives that of each member, which only depends on
the other members through it. That saves passes and sorts alike.
"""

import math
from functools import reduce

import numpy as np

from tensortide.backends.interface import Reduction, Update
from tensortide.backends.layouts import Layout, Others, finish_all, lay_out
from tensortide.kernels.rows import new_rows
from tensortide.kernels.sorting import join_modes
from tensortide.kernels.threads import PIECE, in_pieces
from tensortide.tensor.entries import Entries, sorted_by_slice

# Forming a joint mode's rows and parting its sums must cost far less than a pass.
_ENTRIES_PER_JOINT_ROW, _MOST_JOINT_ROWS = 128, 2**15
_ROWS_IN_CACHE = 2**12


class DimensionTree:
    def __init__(self, entries: Entries, jobs: int) -> None:
        sizes = [len(rows) for rows in entries.rows]
        self._joints = _joints(sizes, min(entries.nnz // _ENTRIES_PER_JOINT_ROW, _MOST_JOINT_ROWS))
        self._joint_of = [n for n, members in enumerate(self._joints) for _ in members]
        self._entries, self._jobs = self._joined(entries, sizes), jobs
        self._leading = _leading([len(rows) for rows in self._entries.rows])
        if self._leading:
            self._entries = sorted_by_slice(self._entries, self._leading)
        self._layouts: dict[int, Layout] = {}
        self._products: dict[int, np.ndarray] = {}
        self._sums: dict[int, np.ndarray] = {}

    def forget(self, mode: int) -> None:
        """What follows from this mode's rows, which have changed."""
        joint = self._joint_of[mode]
        self._products.pop(joint, None)
        self._sums = {n: sums for n, sums in self._sums.items() if n == joint}

    def sums(self, mode: int, mttkrp: Reduction, rows: list[np.ndarray]) -> np.ndarray:
        joint, own = self._joint_of[mode], rows[mode]
        members = self._joints[joint]
        if len(members) == 1:
            return self._layout(joint, own).sums(mttkrp, self._others(joint, rows), own)
        if joint not in self._sums:
            # The pass only takes the shape of its own rows.
            shaped = np.broadcast_to(own[0], (len(self._entries.rows[joint]), own.shape[1]))
            layout, others = self._layout(joint, own), self._others(joint, rows)
            self._sums[joint] = layout.sums(mttkrp, others, shaped)
        sums = self._sums[joint]
        for first in rows[members.start : mode]:
            sums = np.einsum("ijr,ir->jr", sums.reshape(len(first), -1, own.shape[1]), first)
        for last in reversed(rows[mode + 1 : members.stop]):
            sums = np.einsum("ijr,jr->ir", sums.reshape(-1, *last.shape), last)
        return np.ascontiguousarray(sums)

    def update(
        self, mode: int, update: Update, rows: list[np.ndarray], prior: np.ndarray
    ) -> np.ndarray:
        joint, own = self._joint_of[mode], rows[mode]
        if len(self._joints[joint]) > 1:
            return finish_all(update, self.sums(mode, update, rows), own, prior)
        return self._layout(joint, own).update(update, self._others(joint, rows), own, prior)

    def _joined(self, entries: Entries, sizes: list[int]) -> Entries:
        if len(self._joints) == len(sizes):
            return entries
        cells = np.empty((entries.nnz, len(self._joints)), np.uint32)
        radices = np.array(sizes, np.uint32)
        radices[[members.start for members in self._joints]] = 0
        columns = np.array(self._joint_of, np.uint64)
        in_pieces(
            join_modes, PIECE, (entries.cells, cells), radices, columns, tuple(range(len(sizes)))
        )
        rows = tuple(np.arange(_size(sizes, members)) for members in self._joints)
        return Entries(rows, cells, entries.values)

    def _layout(self, joint: int, rows: np.ndarray) -> Layout:
        if joint not in self._layouts:
            self._layouts[joint] = lay_out(
                self._entries, joint, self._jobs, rows[0].nbytes, self._leading
            )
        return self._layouts[joint]

    def _others(self, joint: int, rows: list[np.ndarray]) -> Others:
        others = [n for n in range(len(self._joints)) if n != joint]
        for n in others:
            if n not in self._products:
                self._products[n] = reduce(_khatri_rao, (rows[m] for m in self._joints[n]))
        return tuple(self._products[n] for n in others)


def _joints(sizes: list[int], most_rows: int) -> list[range]:
    """The members of each joint mode. The smallest neighbours are joined first."""
    joints = [range(mode, mode + 1) for mode in range(len(sizes))]
    while len(joints) > 2:
        pairs = [range(joints[n].start, joints[n + 1].stop) for n in range(len(joints) - 1)]
        size, n = min((_size(sizes, pair), n) for n, pair in enumerate(pairs))
        if size > most_rows:
            break
        joints[n : n + 2] = [pairs[n]]
    return joints


def _leading(sizes: list[int]) -> int:
    """The mode by which to sort the entries, since tiles keep that one's rows in the cache."""
    largest = int(np.argmax(sizes))
    return largest if sizes[largest] > max(2 * sizes[0], _ROWS_IN_CACHE) else 0


def _size(sizes: list[int], members: range) -> int:
    return math.prod(sizes[members.start : members.stop])


def _khatri_rao(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    rows = new_rows(len(left) * len(right), left.shape[1], left.dtype)
    np.multiply(left[:, None], right, out=rows.reshape(len(left), *right.shape))
    return rows
