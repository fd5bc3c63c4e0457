"""Reading what each row of a mode has occurred with. Needs no compiled code.

The entries are in a log that is only written at its end. A window appends a run for each of its
rows, which leads back to the row's run before, and the row's slot names the newest. Runs are joined
and their entries merged from time to time, so a reader has to merge the rest.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensortide.core.positions import in_ranges
from tensortide.state.table import Table

SLOT_COLUMNS = 8
HEAD, OLDEST, RUNS, LENGTH, PARTNERS, UNCOUNTED, NOVELTY, UNSOLVED = range(SLOT_COLUMNS)
"""A slot is int32. It has where the row's newest and oldest runs start, modulo 2³², and how many
runs and entries there are. Then come the distinct partners when they were last counted, the cells
since, as float32 the share of cells that brought a new partner before that count, and the cells
since the row was solved."""

LOG_COLUMNS, MOST_LOG_ROWS = 4, 2**32
PREVIOUS, OWNER, SHAPE, STAMP = range(LOG_COLUMNS)
"""A run starts with an int32 row of these: how far back the run before starts, or 0; whose it is;
four times the count of its entries, plus how many of their numbers it stores, less 1; and the
position of its window. The entries follow end to end, and zeros fill their last row."""
NO_OWNER = -1
"""Of a run that has been wiped."""

NUMBERS = 4
VALUE, LAST, COUNT, RECENT = range(-NUMBERS, 0)
"""An entry is int32. After the rows of its partners and any sets of bits, it ends with the sum of
its cells' values, the position of its last window, its number of cells, and that number faded to
the last window. All but the position are float32. A run of single cells stores only the first two,
or the first if they are of its own window."""
ONE = int(np.float32(1).view(np.int32))

RECENT_HALF_LIFE = 8.0
_FADING_RATE = -math.log(2) / RECENT_HALF_LIFE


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
    entries = np.empty((len(values), len(partners) + len(kinds) + NUMBERS), np.int32)
    for column, codes in enumerate([*partners, *kinds]):
        entries[:, column] = codes
    entries[:, LAST], entries[:, COUNT:] = as_stamps(positions), ONE
    entries.view(np.float32)[:, VALUE] = values
    return entries


def partner_counts(slots: np.ndarray) -> np.ndarray:
    """About how many distinct partners each row has had."""
    return slots[:, PARTNERS] + slots.view(np.float32)[:, NOVELTY] * slots[:, UNCOUNTED]


def read_entries(
    slots: np.ndarray, log: Table, width: int, most: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For all entries of these slots, or the latest `most` of each: the slot, and the entry."""
    owners = slots[:, RUNS].nonzero()[0]
    heads, runs = slots[owners, HEAD] - as_stamps(log.first), slots[owners, RUNS]
    starts = np.empty((runs.max(initial=1), len(owners)), np.int64)
    starts[0], steps = heads.view(np.uint32), log.data.view(np.uint32)[:, PREVIOUS]
    for later, earlier in pairwise(starts):
        np.subtract(later, steps[later], out=earlier)
    starts = starts.T[np.arange(len(starts)) < runs[:, None]]
    headers = log.data.take(starts, axis=0)
    counts, widths = _run_shapes(headers, width)
    stops = LOG_COLUMNS * (starts + 1) + counts * widths
    if most is not None:
        later = counts.cumsum() - counts
        counts = (most - later + later[runs.cumsum() - runs].repeat(runs)).clip(0, counts)
    entries = _unpacked(log.data.reshape(-1), stops, counts, widths, headers, width)
    return owners.repeat(runs).repeat(counts), entries


def unpack_entries(headers: np.ndarray, words: np.ndarray, width: int) -> np.ndarray:
    """From the headers of some runs, and their entries end to end."""
    counts, widths = _run_shapes(headers, width)
    return _unpacked(words, (counts * widths).cumsum(), counts, widths, headers, width)


def _run_shapes(headers: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """How many entries each run has, and how many columns of them it stores."""
    shapes = headers[:, SHAPE].astype(np.int64)
    return shapes >> 2, (shapes & 3) + (width - NUMBERS + 1)


def _unpacked(
    words: np.ndarray,
    stops: np.ndarray,
    counts: np.ndarray,
    widths: np.ndarray,
    headers: np.ndarray,
    width: int,
) -> np.ndarray:
    """The entries of each run that end at its stop."""
    widths = widths.repeat(counts)
    places = stops.repeat(counts) + in_ranges(0, counts) * widths
    entries = words.take(places + np.arange(width)[:, None], mode="clip")
    np.copyto(entries[LAST], headers[:, STAMP].repeat(counts), where=widths <= width + LAST)
    np.copyto(entries[COUNT:], ONE, where=widths < width)
    return np.ascontiguousarray(entries.T)


def merge_entries(count: int, owners: np.ndarray, entries: np.ndarray, newest: int) -> Histories:
    """Of `count` owners, from entries with one partner each, in any order."""
    keys = owners << 32 | entries[:, 0]
    order = keys.argsort(kind="stable")
    keys, rest = keys[order], entries.take(order, axis=0)[:, 1:]
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    numbers, ages = rest.view(np.float32), ages_of(rest[:, LAST], newest)
    recent = numbers[:, RECENT] * np.exp(np.maximum(ages * _FADING_RATE, -40))
    counts, values, kinds = numbers[:, COUNT], numbers[:, VALUE], rest[:, :-NUMBERS]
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
