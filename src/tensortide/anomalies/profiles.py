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

from tensortide.anomalies.layout import FLAG_SCORE, LULL
from tensortide.anomalies.surprise import excused, score_of
from tensortide.kernels.jit import inlined, kernel

(
    AMOUNT,
    _SQUARES,  # Of the amounts, each over its window's exposure.
    _ACTIVE,  # The windows that had it.
    _BURSTS,  # The flagged runs that have ended.
    _STAMP,  # The position at which it was written.
    _RUN,  # The windows for which it has been flagged; negative while a habit excuses that.
    _PEAK,  # How far it strays in a burst.
) = range(FIELDS := 7)

# A check's record has sums that fade, of which the last two are over windows with new ids.
MASS, _EXPOSURE, _WINDOWS, _NEW_WINDOWS, _NEW_LOGS = range(RECORD_FIELDS := 5)

# The rows of the findings. `judge` sets the last two.
(
    OBSERVED,
    SHARE,
    CEILING,  # The share from which a rise is measured.
    _DISPERSION,
    _RUN_SO_FAR,
    _HABITUAL_EXCESS,  # The largest that a habit excuses, or -1.
    DEVIANCE,  # Negative for a fall.
    MARK,
) = range(FINDINGS := 8)
USUAL, FLAGGED, HABITUAL, ACCEPTED = range(4)

# A check's tally.
(
    SCORE,
    LARGEST,  # Of the deviances that are not excused, and continue no run.
    TESTS,
    MARKED,  # By how much the amounts that are not usual exceed their shares of the forecast.
    EXCUSED,  # The same for the habitual ones.
) = range(TALLY_FIELDS := 5)

TOLERANCE = 0.005
"""However steady it has been, an amount may stray by this share."""

# float32 counts exactly up to here.
_STAMPS = 2**24
# An id's own dispersion counts as much as that of new ids once it has been in so many windows.
_FEW_WINDOWS = 5.0
# An amount is learnt as if it had at most this deviance, or one burst would hide the next.
_MOST_LEARNT = 5.0
# After so many recent bursts, one of up to so many times their size is a habit.
_HABIT, _HABIT_GROWTH = 2.0, 2.0
# So many of a mode's heaviest ids are checked even when a window lacks them.
_WATCHED = 32

Levels = tuple[float, float, float]
"""A fall is measured from the first, a rise from the second, and an excess from the third."""


class Rules(NamedTuple):
    """How one window is judged. All are floats, so that the kernels are compiled once."""

    position: float
    half_life: float
    accepted_run: float
    """A run of this many flagged windows becomes usual."""
    noise_floor: float
    """1 for counts, which are never expected to be steadier than Poisson noise; otherwise 0."""
    checks: float
    weight: float
    """Below 1 for a window that is older than the newest."""


@inlined
def aged(table: np.ndarray, row: int, first: int, rules: Rules) -> tuple[float, float]:
    """Of the profile from column `first` on: the share that has not faded, and its run as it would
    be with this window flagged too, or 0 if that would begin one."""
    age = (int(rules.position) - int(table[row, first + _STAMP])) & (_STAMPS - 1)
    run = np.float64(table[row, first + _RUN]) if age <= LULL else 0.0
    if run:
        run += math.copysign(age if age else 1.0, run)
    return math.exp2(-age / rules.half_life), run


@inlined
def poisson_deviance(amount: float, expected: float) -> float:
    return expected - amount + (amount * math.log(amount / expected) if amount > 0 else 0.0)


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
        mass, windows = records[check, MASS], records[check, _WINDOWS]
        prior = math.exp(records[check, _NEW_LOGS] / records[check, _NEW_WINDOWS])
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
            amount, dispersion, run, habitual = 0.0, prior, 0.0, -1.0
            if 0 <= row < len(table):
                kept, run = aged(table, row, first, rules)
                amount, own = kept * table[row, first + AMOUNT], 0.0
                # Pearson's statistic per window, drawn toward the clumps in which new ids come.
                if amount > 0:
                    squares = table[row, first + _SQUARES] / table[row, first + AMOUNT]
                    own = max(squares * records[check, _EXPOSURE] - amount, 0.0) / windows
                trust = kept * table[row, first + _ACTIVE] / _FEW_WINDOWS
                dispersion = (trust * trust * own + prior) / (trust * trust + 1)
                bursts = table[row, first + _BURSTS] + (1.0 if table[row, first + _RUN] else 0.0)
                if run < 0 or (run == 0 and kept * bursts >= _HABIT):
                    habitual = _HABIT_GROWTH * table[row, first + _PEAK]
            findings[_DISPERSION, start + i] = dispersion = max(dispersion, floor)
            findings[SHARE, start + i] = amount / mass
            findings[CEILING, start + i] = (amount + dispersion) / mass
            findings[_RUN_SO_FAR, start + i] = abs(run)
            findings[_HABITUAL_EXCESS, start + i] = habitual
        column += 1


@kernel
def judge(
    findings: np.ndarray,
    bounds: np.ndarray,
    modes: int,
    totals: tuple[Levels, Levels, Levels],
    records: np.ndarray,
    calibration: np.ndarray,
    rules: Rules,
    tallies: np.ndarray,
) -> None:
    """Fill in the rest of the findings, and the tallies, whose tests may only grow.

    `totals` are those of the amounts of the `modes`, of their partners, and of the cells.
    """
    for check in range(len(bounds) - 1):
        (low, high, forecast), mass = totals[check // modes], records[check, MASS]
        tests, marked, spared = 1.0, 0.0, 0.0
        largest, largest_excused, largest_fresh = 0.0, 0.0, 0.0
        for i in range(bounds[check], bounds[check + 1]):
            tests += findings[OBSERVED, i] > 0
        tests = max(tests, tallies[check, TESTS])
        is_judged = records[check, _WINDOWS] >= 1e-9 and high > 0
        for i in range(bounds[check], bounds[check + 1] if is_judged else 0):
            amount, share = findings[OBSERVED, i], findings[SHARE, i]
            is_rise, deviance, mark = amount > findings[CEILING, i] * high, 0.0, USUAL
            if is_rise or amount < share * low:
                usual = findings[CEILING, i] * high if is_rise else share * low
                # What is usual is itself only a mean over so many windows.
                windows = mass / (high if is_rise else low)
                pooled = (amount + windows * usual) / (1 + windows)
                deviance = poisson_deviance(amount, pooled)
                deviance = max(deviance + windows * poisson_deviance(usual, pooled), 0.0)
                dispersion = max(findings[_DISPERSION, i], TOLERANCE * TOLERANCE * share * high)
                deviance *= rules.weight / dispersion
            if deviance > FLAG_SCORE * math.log(10) / 2:
                run = findings[_RUN_SO_FAR, i]
                # A run goes on more easily than it begins.
                least = FLAG_SCORE / 2 if run else FLAG_SCORE
                if score_of(deviance, tests * rules.checks, calibration) >= least:
                    excess, mark = amount - share * forecast, FLAGGED
                    marked += excess
                    if max(run, 1.0) >= rules.accepted_run:
                        mark = ACCEPTED
                    elif abs(excess) <= findings[_HABITUAL_EXCESS, i]:
                        mark, spared = HABITUAL, spared + excess
            if mark > FLAGGED:
                largest_excused = max(largest_excused, deviance)
            else:
                largest = max(largest, deviance)
                if not findings[_RUN_SO_FAR, i]:
                    largest_fresh = max(largest_fresh, deviance)
            findings[DEVIANCE, i], findings[MARK, i] = deviance if is_rise else -deviance, mark
        tallies[check, SCORE] = max(
            score_of(largest, tests * rules.checks, calibration),
            excused(score_of(largest_excused, tests * rules.checks, calibration)),
        )
        tallies[check, LARGEST], tallies[check, TESTS] = largest_fresh, tests
        tallies[check, MARKED], tallies[check, EXCUSED] = marked, spared


@kernel
def score_each(
    findings: np.ndarray,
    bounds: np.ndarray,
    tallies: np.ndarray,
    checks: float,
    calibration: np.ndarray,
    scores: np.ndarray,
) -> None:
    """A fall's score is negative."""
    for check in range(len(bounds) - 1):
        for i in range(bounds[check], bounds[check + 1]):
            deviance = findings[DEVIANCE, i]
            score = score_of(abs(deviance), tallies[check, TESTS] * checks, calibration)
            score = excused(score) if findings[MARK, i] > FLAGGED else score
            scores[i] = math.copysign(score, deviance)


@kernel
def learn(
    table: np.ndarray,
    checks: tuple[int, int, int],
    totals: tuple[float, float],
    records: np.ndarray,
    rules: Rules,
    bounds: np.ndarray,
    rows: np.ndarray,
    findings: np.ndarray,
    written: np.ndarray,
) -> int:
    """Add a window whose usual traffic came to a total for each check.

    What is not usual counts as its usual share. Returns how many rows it has listed in `written`.
    """
    weight, column, count = rules.weight, 0, 0
    for check in range(checks[0], checks[1], checks[2]):
        first, total, is_first = column * FIELDS, totals[column], records[check, _WINDOWS] < 1e-9
        exposure = total if is_first else total * records[check, _EXPOSURE] / records[check, MASS]
        records[check, MASS] += weight * total
        records[check, _EXPOSURE] += weight * exposure
        records[check, _WINDOWS] += weight
        present, gained, newcomers, logs = 1, 0.0, 0, 0.0
        for i in range(bounds[check], bounds[check + 1]):
            row, amount, mark = rows[i], findings[OBSERVED, i], findings[MARK, i]
            if amount == 0 and mark == USUAL:
                continue
            usual, dispersion = findings[SHARE, i] * total, findings[_DISPERSION, i]
            kept, run = aged(table, row, first, rules)
            if table[row, first + _RUN] and (mark == USUAL or not run):
                table[row, first + _BURSTS] += 1
            for field in range(first, first + _STAMP):
                table[row, field] *= kept
            table[row, first + _STAMP] = int(rules.position) & (_STAMPS - 1)
            table[row, first + _RUN] = 0
            if table[row, first + AMOUNT] == 0 and amount > 0 and not (is_first or run):
                # If those flagged did not count, too small a clump would stay so for good.
                logs += math.log(
                    amount if mark == USUAL else min(amount, _MOST_LEARNT * dispersion)
                )
                newcomers += 1
            if mark == USUAL:
                if findings[DEVIANCE, i] > _MOST_LEARNT:
                    amount = usual + (amount - usual) * _MOST_LEARNT / findings[DEVIANCE, i]
                table[row, first + AMOUNT] += weight * amount
                table[row, first + _SQUARES] += weight * amount * amount / exposure
                table[row, first + _ACTIVE] += weight
            elif mark == ACCEPTED:
                whole, windows = amount / total * records[check, MASS], records[check, _WINDOWS]
                gained += whole - table[row, first + AMOUNT] - weight * usual
                squares = (dispersion * windows + whole) * whole / records[check, _EXPOSURE]
                table[row, first + AMOUNT], table[row, first + _SQUARES] = whole, squares
                table[row, first + _ACTIVE] = windows
                table[row, first + _BURSTS] = table[row, first + _PEAK] = 0
            else:
                table[row, first + AMOUNT] += weight * usual
                table[row, first + _SQUARES] += weight * usual * (usual + dispersion) / exposure
                table[row, first + _RUN] = max(abs(run), 1.0) * (1 if mark == FLAGGED else -1)
                excess, peak = abs(amount - usual), np.float64(table[row, first + _PEAK])
                if not run:
                    table[row, first + _PEAK] = math.sqrt(peak * excess) if peak else excess
                elif mark == FLAGGED:
                    table[row, first + _PEAK] = max(peak, excess)
            present += amount > 0
            if not column:
                written[count], count = row, count + 1
        records[check, MASS] = max(records[check, MASS] + gained, weight * total)
        if newcomers:
            # Each window counts alike, so that a sweep over many new ids does not decide.
            records[check, _NEW_WINDOWS] += weight
            records[check, _NEW_LOGS] += weight * logs / newcomers
        if records[check, _NEW_WINDOWS] < 1e-6:
            # One clump of a usual size, until there are new ids to go by.
            clump = 1.0 if column or rules.noise_floor else total / present
            records[check, _NEW_WINDOWS], records[check, _NEW_LOGS] = 1, math.log(clump)
        column += 1
    return count


def heaviest(table: np.ndarray, rows: np.ndarray, rules: Rules) -> np.ndarray:
    """Those of the rows, -1 aside, that are to be watched."""
    found = np.empty(_WATCHED + 1, np.int64)
    return found[: _rank(table, rows, rules, np.zeros(_WATCHED + 1), found)]


@kernel
def _rank(
    table: np.ndarray, rows: np.ndarray, rules: Rules, amounts: np.ndarray, found: np.ndarray
) -> int:
    count = 0
    for row in rows:
        if row >= 0 and table[row, AMOUNT] > amounts[_WATCHED - 1]:
            amount, place = table[row, AMOUNT] * aged(table, row, 0, rules)[0], count
            while place and amount > amounts[place - 1]:
                amounts[place], found[place] = amounts[place - 1], found[place - 1]
                place -= 1
            amounts[place], found[place] = amount, row
            count += count < _WATCHED
    return count
