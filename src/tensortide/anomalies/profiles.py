"""What is usual for one id or cell: its share of a window, how it varies and how it bursts.

A profile is a few sums that fade. An id's amounts are taken to be Poisson counts of clumps, whose
size is its dispersion, so the unit of the values does not matter. Windows that lack an id count
without a write, and a check's record holds the sums over all of its profiles.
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

# A check's record has sums that fade, of which the last two are over first appearances.
MASS, _EXPOSURE, _WINDOWS, _NEW_IDS, _NEW_LOGS = range(RECORD_FIELDS := 5)

SHARE, DISPERSION, DEVIANCE, MARK = range(4)
"""The rows of a verdict. The deviance is negative for a fall."""
USUAL, FLAGGED, HABITUAL, ACCEPTED = range(4)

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


class Tally(NamedTuple):
    """What `judge` found over all the profiles."""

    score: float
    deviance: float
    tests: float
    marked: float
    """By how much the amounts that are not usual exceed their shares of the forecast."""
    excused: float
    """The same for the habitual ones."""


@inlined
def _age(profile: np.ndarray, rules: Rules) -> float:
    return (int(rules.position) - int(profile[_STAMP])) & (_STAMPS - 1)


@inlined
def fading(profile: np.ndarray, rules: Rules) -> float:
    return math.exp2(-_age(profile, rules) / rules.half_life)


@inlined
def _run(profile: np.ndarray, rules: Rules) -> float:
    """As it would be with this window flagged too; 0 if that would begin a run."""
    age = _age(profile, rules)
    if profile[_RUN] == 0 or age > LULL:
        return 0.0
    return profile[_RUN] + math.copysign(max(age, 1), profile[_RUN])


@inlined
def poisson_deviance(amount: float, expected: float) -> float:
    return expected - amount + (amount * math.log(amount / expected) if amount > 0 else 0.0)


@inlined
def _contrast(amount: float, usual: float, windows: float) -> float:
    """The deviance of an amount from one that is itself only a mean over some windows."""
    pooled = (amount + windows * usual) / (1 + windows)
    return max(poisson_deviance(amount, pooled) + windows * poisson_deviance(usual, pooled), 0.0)


@inlined
def _dispersion(profile: np.ndarray, kept: float, record: np.ndarray) -> float:
    """Pearson's statistic per window, drawn toward the clumps in which new ids come."""
    prior, own = math.exp(record[_NEW_LOGS] / record[_NEW_IDS]), 0.0
    if profile[AMOUNT] > 0:
        own = profile[_SQUARES] / profile[AMOUNT] * record[_EXPOSURE] - kept * profile[AMOUNT]
    trust = (kept * profile[_ACTIVE] / _FEW_WINDOWS) ** 2
    return (trust * max(own, 0.0) / record[_WINDOWS] + prior) / (trust + 1)


@inlined
def _mark(profile: np.ndarray, kept: float, excess: float, rules: Rules) -> int:
    run = _run(profile, rules)
    if max(abs(run), 1) >= rules.accepted_run:
        return ACCEPTED
    bursts = kept * (profile[_BURSTS] + (profile[_RUN] != 0))
    is_habit = run < 0 or (run == 0 and bursts >= _HABIT)
    return HABITUAL if is_habit and abs(excess) <= _HABIT_GROWTH * profile[_PEAK] else FLAGGED


@kernel
def judge(
    table: np.ndarray,
    column: int,
    rows: np.ndarray,
    amounts: np.ndarray,
    least_shares: np.ndarray,
    record: np.ndarray,
    calibration: np.ndarray,
    totals: tuple[float, float, float],
    rules: Rules,
) -> tuple[np.ndarray, Tally]:
    """Compare amounts with the profiles that begin at `column`. A row may be outside the table.

    Of `totals`, a fall is measured from the first and a rise from the second; the third is the
    forecast. `least_shares` is empty, or what each may have whatever its profile says.
    """
    verdict, unknown = np.zeros((4, len(rows))), np.zeros(FIELDS, table.dtype)
    low, high, forecast = totals
    tests, best, largest, largest_excused, marked, spared = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for amount in amounts:
        tests += amount > 0
    for i in range(len(rows) if record[_WINDOWS] >= 1e-9 and high > 0 else 0):
        is_known, amount = 0 <= rows[i] < len(table), amounts[i]
        profile = table[rows[i], column : column + FIELDS] if is_known else unknown
        kept = fading(profile, rules)
        share = kept * profile[AMOUNT] / record[MASS]
        dispersion = max(
            _dispersion(profile, kept, record), rules.noise_floor, TOLERANCE**2 * share * high
        )
        most = (share + dispersion / record[MASS]) * high
        if len(least_shares):
            most = max(most, least_shares[i] * high)
        deviance = 0.0
        if amount > most:
            deviance = _contrast(amount, most, record[MASS] / high)
        elif amount < share * low:
            deviance = _contrast(amount, share * low, record[MASS] / low)
        deviance *= rules.weight / dispersion
        mark = USUAL
        if deviance > FLAG_SCORE * math.log(10) / 2:
            # A run goes on more easily than it begins.
            least = FLAG_SCORE / 2 if _run(profile, rules) else FLAG_SCORE
            if score_of(deviance, tests * rules.checks, calibration) >= least:
                excess = amount - share * forecast
                mark = _mark(profile, kept, excess, rules)
                marked += excess
                spared += excess * (mark == HABITUAL)
        if mark > FLAGGED:
            largest_excused = max(largest_excused, deviance)
        else:
            largest = max(largest, deviance)
        verdict[SHARE, i], verdict[DISPERSION, i], verdict[MARK, i] = share, dispersion, mark
        verdict[DEVIANCE, i] = deviance if amount > most else -deviance
    if largest:
        best = score_of(largest, tests * rules.checks, calibration)
    if largest_excused:
        best = max(best, excused(score_of(largest_excused, tests * rules.checks, calibration)))
    return verdict, Tally(best, largest, tests, marked, spared)


@kernel
def learn(
    table: np.ndarray,
    column: int,
    rows: np.ndarray,
    amounts: np.ndarray,
    verdict: np.ndarray,
    tally: Tally,
    record: np.ndarray,
    total: float,
    rules: Rules,
) -> np.ndarray:
    """Add a window whose usual traffic came to `total`. Returns the rows written.

    What is not usual counts as its usual share.
    """
    weight, is_first = rules.weight, record[_WINDOWS] < 1e-9
    exposure = total if is_first else total * record[_EXPOSURE] / record[MASS]
    record[MASS] += weight * total
    record[_EXPOSURE] += weight * exposure
    record[_WINDOWS] += weight
    written, count, gained = np.empty(len(rows), np.int64), 0, 0.0
    for i, row in enumerate(rows):
        amount, mark = amounts[i], verdict[MARK, i]
        if amount == 0 and mark == USUAL:
            continue
        profile, usual = table[row, column : column + FIELDS], verdict[SHARE, i] * total
        kept, run = fading(profile, rules), _run(profile, rules)
        if profile[_RUN] and (mark == USUAL or not run):
            profile[_BURSTS] += 1
        for field in range(_STAMP):
            profile[field] *= kept
        profile[_STAMP], profile[_RUN] = int(rules.position) & (_STAMPS - 1), 0
        if mark == USUAL:
            if profile[AMOUNT] == 0 and not is_first:
                record[_NEW_IDS] += weight
                record[_NEW_LOGS] += weight * math.log(amount)
            if verdict[DEVIANCE, i] > _MOST_LEARNT:
                amount = usual + (amount - usual) * _MOST_LEARNT / verdict[DEVIANCE, i]
            profile[AMOUNT] += weight * amount
            profile[_SQUARES] += weight * amount**2 / exposure
            profile[_ACTIVE] += weight
        elif mark == ACCEPTED:
            whole = amount / total * record[MASS]
            gained += whole - profile[AMOUNT] - weight * usual
            variation = verdict[DISPERSION, i] * record[_WINDOWS]
            profile[AMOUNT] = whole
            profile[_SQUARES] = (variation + whole) * whole / record[_EXPOSURE]
            profile[_ACTIVE], profile[_BURSTS], profile[_PEAK] = record[_WINDOWS], 0, 0
        else:
            profile[AMOUNT] += weight * usual
            profile[_SQUARES] += weight * usual * (usual + verdict[DISPERSION, i]) / exposure
            profile[_RUN] = max(abs(run), 1) * (1 if mark == FLAGGED else -1)
            excess, peak = abs(amount - usual), float(profile[_PEAK])
            if not run:
                profile[_PEAK] = math.sqrt(peak * excess) if peak else excess
            elif mark == FLAGGED:
                profile[_PEAK] = max(peak, excess)
        written[count] = row
        count += 1
    record[MASS] = max(record[MASS] + gained, weight * total)
    if record[_NEW_IDS] < 1e-6:
        # One clump of a usual size, until there are new ids to go by.
        record[_NEW_IDS], record[_NEW_LOGS] = 1, math.log(rules.noise_floor or total / tally.tests)
    return written[:count]


@inlined
def is_in_run(profile: np.ndarray, rules: Rules) -> bool:
    return _run(profile, rules) != 0
