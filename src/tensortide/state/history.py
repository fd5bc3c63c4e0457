"""Reading what each row of a mode has occurred with. Needs no compiled code.

A row's entries lie together in one table, oldest first, so that two reads fetch them: the row's
slot, and the range that it names. A window only appends, and entries of the same partners are
merged from time to time, so a reader has to merge the rest.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortide.core.positions import in_ranges

START, LENGTH, CAPACITY, MERGED = range(4)
"""A slot: where the row's entries start, how many there are, how many fit there, and how many
there were when they were last merged."""

LAST, COUNT, RECENT, VALUE, KINDS = range(5)
"""An entry is int32. After the rows of its partners come the position of its last window, and then
as float32 its number of cells, that number faded to the last window, and the sum of the cells'
values. Any further columns are sets of bits."""

SIZES = np.array(sorted(base << shift for base in (1, 3) for shift in range(32)))
"""The capacities in which room is given out and reused: 1, 2, 3, 4, 6, 8, 12, …"""
RECENT_HALF_LIFE = 8.0
_FADING_RATE = -math.log(2) / RECENT_HALF_LIFE
NO_PARTNER = -1
"""Marks the places in the table that hold no entry."""


class Histories(NamedTuple):
    """The merged entries of several rows, sorted by owner and then by partner."""

    bounds: np.ndarray
    """Owner i has the entries from bounds[i] to bounds[i + 1]."""
    owners: np.ndarray
    partners: np.ndarray
    ages: np.ndarray
    """Windows since the last cell; 0 for the newest window."""
    counts: np.ndarray
    recent: np.ndarray
    """Faded to the newest window."""
    values: np.ndarray
    """The mean over the cells."""
    kinds: np.ndarray
    """(entries, columns of bits)."""


def as_stamps(positions: np.ndarray | int) -> np.ndarray:
    """Calendar positions as they are stored, modulo 2³²."""
    return np.asarray(positions, np.int64).astype(np.int32)


def ages_of(stamps: np.ndarray, newest: int) -> np.ndarray:
    return (as_stamps(newest) - stamps).view(np.uint32).astype(np.float32)


def make_entries(
    partners: list[np.ndarray],
    positions: np.ndarray | int,
    values: np.ndarray,
    kinds: Sequence[np.ndarray | int],
) -> np.ndarray:
    """An entry for each cell."""
    entries = np.empty((len(values), len(partners) + KINDS + len(kinds)), np.int32)
    for column, rows in enumerate(partners):
        entries[:, column] = rows
    rest = entries[:, len(partners) :]
    rest[:, LAST] = as_stamps(positions)
    numbers = rest.view(np.float32)
    numbers[:, COUNT] = numbers[:, RECENT] = 1
    numbers[:, VALUE] = values
    for column, bits in enumerate(kinds, KINDS):
        rest[:, column] = bits
    return entries


def entry_places(slots: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For all entries of these slots, or the latest `most` of each: the slot, and the place."""
    lengths = slots[:, LENGTH] if most is None else np.minimum(slots[:, LENGTH], most)
    owners = np.arange(len(slots)).repeat(lengths)
    return owners, in_ranges(slots[:, START] + slots[:, LENGTH], lengths)


def merge_entries(count: int, owners: np.ndarray, entries: np.ndarray, newest: int) -> Histories:
    """Of `count` owners, from entries with one partner each, in any order."""
    keys = owners << 32 | entries[:, 0]
    order = keys.argsort(kind="stable")
    keys, rest = keys[order], entries.take(order, axis=0)[:, 1:]
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    numbers, ages = rest.view(np.float32), ages_of(rest[:, LAST], newest)
    recent = numbers[:, RECENT] * np.exp(np.maximum(ages * _FADING_RATE, -40))
    counts, values, kinds = numbers[:, COUNT], numbers[:, VALUE], rest[:, KINDS:]
    if not is_first.all():
        firsts = is_first.nonzero()[0]
        keys, ages = keys[firsts], np.minimum.reduceat(ages, firsts)
        counts, recent, values = (np.add.reduceat(a, firsts) for a in (counts, recent, values))
        kinds = np.bitwise_or.reduceat(kinds, firsts)
    owners = keys >> 32
    bounds = owners.searchsorted(np.arange(count + 1))
    return Histories(
        bounds, owners, keys & 0xFFFFFFFF, ages, counts, recent, values / counts, kinds
    )
