"""What is usual for one id or cell: its share of a window, how it varies and how it bursts.

A profile is a few sums that fade. An id's amounts are taken to be Poisson counts of clumps, whose
size is its dispersion, so the unit of the values does not matter. Windows that lack an id count
without a write, and a check's record holds the sums over all of its profiles.

The kernels work on a window's `findings`, which have a column for each id or cell of each check.
Check i has the columns from `bounds[i]` to `bounds[i + 1]`. A table has the profiles of one check
or of two side by side, whose numbers are given as the arguments of a `range`.
"""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies.layout import LULL
from tensortide.anomalies.surprise import CLIP, HISTORY
from tensortide.kernels.jit import inlined, kernel

(
    AMOUNT,
    _SQUARES,  # Of the amounts, each over its window's exposure.
    _ACTIVE,  # The windows that had it.
    _BURSTS,  # The flagged runs that have ended.
    _STAMP,  # The position at which it was written.
    _RUN,  # The windows for which it has been flagged; negative while a habit excuses that.
    _PEAK,  # How far it strays in a burst.
    _LENGTH,  # Of its longest burst.
    _LAST_EVIDENCE,
) = range(FIELDS := 9)
# A cell also has all that it has had, flagged or not: fading fast, and fading like the rest.
RECENT, LONG_RUN = range(FIELDS, CELL_FIELDS := FIELDS + 2)

# A check's record has sums that fade.
(
    MASS,
    _EXPOSURE,
    WINDOWS,
    _NEW_AMOUNTS,  # Of each window's mean amount of a new id, and of its mean square.
    _NEW_SQUARES,
    RECENT_MASS,  # The usual totals, to go with `RECENT` and `LONG_RUN`.
    LONG_RUN_MASS,
) = range(RECORD_FIELDS := 7)

# The rows of the findings. `judging.judge` sets the last three.
(
    OBSERVED,
    SHARE,
    CEILING,  # The share from which a rise is measured.
    DISPERSION,
    RUN_SO_FAR,
    HABITUAL_EXCESS,  # The largest that a habit excuses, or 0. Negative in a run beyond the habit.
    EARLIER_EVIDENCE,
    DEVIANCE,  # Negative for a fall.
    EVIDENCE,  # The deviance, with what the windows just before add to it.
    MARK,
) = range(FINDINGS := 10)
# A usual burst is of an id with a habit, and too like the others to be flagged.
USUAL, USUAL_BURST, FLAGGED, HABITUAL, ACCEPTED = range(5)

# float32 counts exactly up to the first, and can still add to the second.
_STAMPS, _MOST_STORED = 2**24, 1e37
# A rare id may yet come in a clump, as new ids do. Theirs count as so many of its own windows.
_CLUMP_WINDOWS = 200.0
# After so many recent bursts, one of up to so many times their size and length is a habit.
_HABIT, _HABIT_GROWTH = 2.0, 2.0
# So many of a mode's heaviest ids are checked even when a window lacks them.
_WATCHED = 32
# What is recent fades so many times as fast as the rest.
_RECENT_PACE = 16.0


class Rules(NamedTuple):
    """How one window is judged. All are floats, so that the kernels are compiled once."""

    position: float
    stream_age: float
    half_life: float
    accepted_run: float
    """A run of this many flagged windows becomes usual."""
    excused_run: float
    """So does one of exactly this many, which began when `mute` changed."""
    noise_floor: float
    """1 for counts, which are never expected to be steadier than Poisson noise; otherwise 0."""
    checks: float
    weight: float
    """Below 1 for a window that is older than the newest."""


@inlined
def recent_share(age: float, rules: Rules) -> float:
    """What `RECENT` keeps over so many windows. In a young stream it reaches less far back."""
    half_life = max(rules.half_life / _RECENT_PACE, LULL)
    return math.exp2(-age / half_life) * max(1 - age / rules.stream_age, 0.0) ** _RECENT_PACE


@kernel
def faded(records: np.ndarray, age: float, rules: Rules) -> np.ndarray:
    result, kept = records.copy(), math.exp2(-age / rules.half_life)
    for check in range(len(records)):
        for field in range(RECORD_FIELDS):
            result[check, field] *= recent_share(age, rules) if field == RECENT_MASS else kept
    return result


@inlined
def age_of(table: np.ndarray, row: int, first: int, rules: Rules) -> int:
    return (int(rules.position) - int(table[row, first + _STAMP])) & (_STAMPS - 1)


@inlined
def aged(table: np.ndarray, row: int, first: int, rules: Rules) -> tuple[float, float]:
    """Of the profile from column `first` on: the share that has not faded, and its run as it would
    be with this window flagged too, or 0 if that would begin one."""
    age = age_of(table, row, first, rules)
    run = np.float64(table[row, first + _RUN]) if age <= LULL else 0.0
    if run:
        run += math.copysign(age if age else 1.0, run)
    return math.exp2(-age / rules.half_life), run


@kernel
def recall(
    table: np.ndarray,
    checks: tuple[int, int, int],
    touched: np.ndarray,
    amounts: np.ndarray,
    watched: np.ndarray,
    records: np.ndarray,
    rules: Rules,
    bounds: np.ndarray,
    rows: np.ndarray,
    findings: np.ndarray,
) -> None:
    """Fill in `rows`, and the findings up to what is usual. `amounts` has a column for each check.

    The `touched` rows may lie outside the table, and ascend if any are `watched`. Those follow
    them, as row -1 if they are among them.
    """
    column = 0
    for check in range(checks[0], checks[1], checks[2]):
        first, start = column * FIELDS, bounds[check]
        mass, windows = records[check, MASS], records[check, WINDOWS]
        # Weighted by size, since that is how clumps spread a total.
        clump = records[check, _NEW_SQUARES] / records[check, _NEW_AMOUNTS]
        floor = 1.0 if column else rules.noise_floor
        for i in range(bounds[check + 1] - start):
            if i < len(touched):
                row, findings[OBSERVED, start + i] = touched[i], amounts[i, column]
            else:
                row, low, high = watched[i - len(touched)], 0, len(touched) - 1
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (middle + 1, high) if touched[middle] < row else (low, middle)
                row = -1 if touched[low] == row else row
            rows[start + i] = row
            if windows < 1e-9:
                continue
            amount, dispersion, run, habitual = 0.0, clump, 0.0, 0.0
            if 0 <= row < len(table):
                kept, run = aged(table, row, first, rules)
                amount, own = kept * table[row, first + AMOUNT], 0.0
                # Pearson's statistic per window.
                if amount > 0:
                    squares = table[row, first + _SQUARES] / table[row, first + AMOUNT]
                    own = max(squares * records[check, _EXPOSURE] - amount, 0.0) / windows
                active = kept * table[row, first + _ACTIVE]
                doubt = _CLUMP_WINDOWS * (1 - active / (windows + 1)) ** 2.0
                dispersion = own + max(clump - own, 0.0) * doubt / (doubt + active)
                bursts = table[row, first + _BURSTS] + (1.0 if table[row, first + _RUN] else 0.0)
                if run < 0 or kept * bursts - (run > 0) >= _HABIT:
                    is_short = 0 <= -run <= _HABIT_GROWTH * max(table[row, first + _LENGTH], 1.0)
                    habitual = _HABIT_GROWTH * table[row, first + _PEAK] * (1 if is_short else -1)
                if 0 < age_of(table, row, first, rules) <= LULL:
                    findings[EARLIER_EVIDENCE, start + i] = table[row, first + _LAST_EVIDENCE]
            findings[DISPERSION, start + i] = dispersion = max(dispersion, floor)
            findings[SHARE, start + i] = amount / mass
            findings[CEILING, start + i] = (amount + dispersion) / mass
            findings[RUN_SO_FAR, start + i] = abs(run)
            findings[HABITUAL_EXCESS, start + i] = habitual
        column += 1


@inlined
def _blended(usual: float, latest: float) -> float:
    return math.sqrt(np.float64(usual) * latest) if usual else latest


@inlined
def _learn_run(
    table: np.ndarray,
    row: int,
    first: int,
    run: float,
    mark: float,
    excess: float,
    evidence: float,
    rules: Rules,
) -> None:
    """Begin, continue or end a profile's run, which is as `aged` gives it."""
    so_far, age = table[row, first + _RUN], age_of(table, row, first, rules)
    is_older = rules.weight < 1
    if so_far and (not run or (mark == USUAL and not is_older)):
        table[row, first + _BURSTS] += 1
        table[row, first + _LENGTH] = max(table[row, first + _LENGTH], abs(so_far))
    if is_older:
        # A backfill says nothing of what goes on now.
        table[row, first + _RUN] = run if age else so_far
        table[row, first + _LAST_EVIDENCE] *= age <= LULL
        return
    evidence = 0.0 if mark == ACCEPTED else min(max(evidence, -_MOST_STORED), _MOST_STORED)
    table[row, first + _LAST_EVIDENCE], table[row, first + _RUN] = evidence, 0
    if USUAL < mark < ACCEPTED:
        table[row, first + _RUN] = max(abs(run), 1.0) * (1 if mark == FLAGGED else -1)
    if FLAGGED <= mark < ACCEPTED and not run:
        table[row, first + _PEAK] = _blended(table[row, first + _PEAK], excess)
    elif mark == FLAGGED:
        table[row, first + _PEAK] = max(table[row, first + _PEAK], excess)


@kernel
def learn(
    table: np.ndarray,
    checks: tuple[int, int, int],
    level: float,
    usual_cells: float,
    records: np.ndarray,
    rules: Rules,
    bounds: np.ndarray,
    rows: np.ndarray,
    findings: np.ndarray,
) -> np.ndarray:
    """Add a window whose usual traffic came to `level` and had `usual_cells`.

    What is not usual counts as its usual share, unless it is a frequent habit. Returns the rows
    that it has written.
    """
    weight, recent_weight, column, count = rules.weight, rules.weight**_RECENT_PACE, 0, 0
    written = np.empty(bounds[checks[0] + 1] - bounds[checks[0]], np.int64)
    for check in range(checks[0], checks[1], checks[2]):
        first, total = column * FIELDS, usual_cells if column else level
        is_first = records[check, WINDOWS] < 1e-9
        exposure = total if is_first else total * records[check, _EXPOSURE] / records[check, MASS]
        records[check, MASS] += weight * total
        records[check, _EXPOSURE] += weight * exposure
        records[check, WINDOWS] += weight
        records[check, RECENT_MASS] += recent_weight * total
        records[check, LONG_RUN_MASS] += weight * total
        present, gained, newcomers, new_amounts, new_squares = 1, 0.0, 0, 0.0, 0.0
        for i in range(bounds[check], bounds[check + 1]):
            row, amount, mark = rows[i], findings[OBSERVED, i], findings[MARK, i]
            if amount == 0 and mark == USUAL:
                continue
            usual, dispersion = findings[SHARE, i] * total, findings[DISPERSION, i]
            kept, run = aged(table, row, first, rules)
            if table.shape[1] == CELL_FIELDS:
                recent = recent_share(age_of(table, row, 0, rules), rules) * table[row, RECENT]
                recent += recent_weight * amount
                long_run = kept * table[row, LONG_RUN] + weight * amount
                table[row, RECENT] = min(recent, _MOST_STORED)
                table[row, LONG_RUN] = min(long_run, _MOST_STORED)
            _learn_run(
                table, row, first, run, mark, abs(amount - usual), findings[EVIDENCE, i], rules
            )
            for field in range(first, first + _STAMP):
                table[row, field] *= kept
            table[row, first + _STAMP] = int(rules.position) & (_STAMPS - 1)
            if table[row, first + AMOUNT] == 0 and amount > 0 and not (is_first or run):
                # If those flagged did not count, too small a clump would stay so for good.
                clump = amount if mark < FLAGGED else min(amount, CLIP * dispersion)
                new_amounts, new_squares = new_amounts + clump, new_squares + clump * clump
                newcomers += 1
            if mark < FLAGGED:
                if findings[DEVIANCE, i] > CLIP:
                    amount = usual + (amount - usual) * CLIP / findings[DEVIANCE, i]
                table[row, first + AMOUNT] += weight * amount
                table[row, first + _SQUARES] += weight * amount * amount / exposure
                table[row, first + _ACTIVE] += weight
            elif mark == ACCEPTED:
                whole, windows = amount / total * records[check, MASS], records[check, WINDOWS]
                gained += whole - table[row, first + AMOUNT] - weight * usual
                squares = (dispersion * windows + whole) * whole / records[check, _EXPOSURE]
                table[row, first + AMOUNT], table[row, first + _SQUARES] = whole, squares
                table[row, first + _ACTIVE] = windows
                table[row, first + _BURSTS] = table[row, first + _PEAK] = 0
                table[row, first + _LENGTH] = 0
            else:
                learnt, square = usual, usual * (usual + dispersion)
                # Kept out for good, frequent bursts would flag a large share of all windows.
                is_frequent = HISTORY * table[row, first + _BURSTS] >= records[check, WINDOWS]
                if mark == HABITUAL and is_frequent and amount > usual:
                    learnt, square = amount, amount * amount
                    table[row, first + _ACTIVE] += weight
                table[row, first + AMOUNT] += weight * learnt
                table[row, first + _SQUARES] += weight * square / exposure
            present += amount > 0
            if not column:
                written[count], count = row, count + 1
        records[check, MASS] = max(records[check, MASS] + gained, weight * total)
        if newcomers:
            # Each window counts alike, so that a sweep over many new ids does not decide.
            records[check, _NEW_AMOUNTS] += weight * new_amounts / newcomers
            records[check, _NEW_SQUARES] += weight * new_squares / newcomers
        if records[check, _NEW_AMOUNTS] < 1e-100:
            # One clump of a usual size, until there are new ids to go by.
            clump = 1.0 if column or rules.noise_floor else total / present
            records[check, _NEW_AMOUNTS], records[check, _NEW_SQUARES] = clump, clump * clump
        column += 1
    return written[:count]


@kernel
def heaviest(
    table: np.ndarray, check: int, rules: Rules, bounds: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Those of a check's rows that are to be watched."""
    own = rows[bounds[check] : bounds[check + 1]]
    amounts = np.empty(len(own), np.float64)
    for i in range(len(own)):
        row = own[i]
        amounts[i] = table[row, AMOUNT] * aged(table, row, 0, rules)[0] if row >= 0 else 0.0
    found = strongest(amounts, 0.0, _WATCHED)
    for i in range(len(found)):
        found[i] = own[found[i]]
    return found


@kernel
def strongest(values: np.ndarray, least: float, most: int) -> np.ndarray:
    """The places of the few largest that are positive and reach `least`. Ties go to the first."""
    found, count = np.empty(most + 1, np.int64), 0
    for i in range(len(values)):
        if values[i] > 0 and values[i] >= least:
            place = count
            while place and values[i] > values[found[place - 1]]:
                found[place], place = found[place - 1], place - 1
            found[place] = i
            count += count < most
    return found[:count]
