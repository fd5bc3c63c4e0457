"""The kernels that turn a window's findings (see `profiles`) into marks and scores.

Checks come in three kinds, each with a calibration of its own: of the ids' amounts, of their
partners, and of cells. For ratings, the checks from `profiled` on are of values, and of one kind.
"""

import math

import numpy as np

from tensortide.anomalies import profiles
from tensortide.anomalies.layout import FLAG_SCORE
from tensortide.anomalies.profiles import (
    CEILING,
    DISPERSION,
    EVIDENCE,
    FLAGGED,
    MARK,
    MASS,
    OBSERVED,
    RUN_SO_FAR,
    SHARE,
    Rules,
)
from tensortide.anomalies.surprise import CALIBRATION_FIELDS, calibrate, excused, score_of
from tensortide.kernels.jit import inlined, kernel

# A check's tally.
(
    SCORE,
    LARGEST,  # Of the evidence that is not excused, and continues no run.
    TESTS,
    MARKED,  # By how much the amounts that are not usual exceed their shares of the forecast.
    EXCUSED,  # The same for the habitual ones.
) = range(TALLY_FIELDS := 5)

TOLERANCE = 0.005
"""However steady it has been, an amount may stray by this share."""

# This share of an id's last evidence adds to a deviance on the same side. It may be at most what a
# steady deviance would have gathered, so that the end of a flood is no alert.
_CARRIED = 0.8

UNCALIBRATED = np.zeros((3, CALIBRATION_FIELDS))


@inlined
def poisson_deviance(amount: float, expected: float) -> float:
    return expected - amount + (amount * math.log(amount / expected) if amount > 0 else 0.0)


@inlined
def _kind(check: int, profiled: int, tallies: np.ndarray) -> int:
    return check // (len(tallies) // 2) if check < profiled else 1


@inlined
def _has_habitual_id(findings: np.ndarray, bounds: np.ndarray, cells: np.ndarray, i: int) -> bool:
    """Whether the cell in column `i` is a minor part of a habitual burst of one of its ids."""
    for mode in range(cells.shape[1] - 1):
        if bounds[mode] < bounds[mode + 1]:
            own = bounds[mode] + cells[i - bounds[-2], mode]
            mark = findings[MARK, own]
            is_habit = mark == profiles.HABITUAL or mark == profiles.USUAL_BURST
            if is_habit and 2 * findings[OBSERVED, i] < findings[OBSERVED, own]:
                return True
    return False


@kernel
def judge(
    findings: np.ndarray,
    bounds: np.ndarray,
    cells: np.ndarray,
    profiled: int,
    tallies: np.ndarray,
    records: np.ndarray,
    calibrations: np.ndarray,
    rules: Rules,
    total: float,
    count: float,
    forecast: float,
    with_falls: bool,
    by_forecast: bool,
) -> tuple[float, float, float]:
    """Fill in the rest of the findings, and the tallies, whose tests may only grow.

    The window has `count` cells. An id's share is of the forecast or of the window's total,
    whichever explains it better; `by_forecast`, it is of the forecast alone, and partners are left
    as they were. Returns the total without what unusual ids have added or left out, the highest
    score, and what habitual bursts have added.
    """
    modes, level, partners = len(tallies) // 2, forecast if by_forecast else total, count
    usual_count = count * forecast / total if total else 0.0
    for is_second_round in range(2):
        for check in range(profiled):
            kind = _kind(check, profiled, tallies)
            # A fall is measured from `low`, a rise from `high`, and an excess from `base`.
            low, high, base = 0.0, max(level, forecast), forecast
            if kind == 1:
                if by_forecast:
                    continue
                high, base = max(partners, usual_count), min(count, usual_count)
            elif by_forecast or (with_falls and kind == 0):
                low = min(level, forecast)
            mass, tests, marked, spared = records[check, MASS], 1.0, 0.0, 0.0
            largest, largest_excused, largest_fresh = 0.0, 0.0, 0.0
            for i in range(bounds[check], bounds[check + 1]):
                tests += findings[OBSERVED, i] > 0
            tallies[check, TESTS] = tests = max(tests, tallies[check, TESTS])
            tests, calibration = tests * rules.checks, calibrations[kind]
            is_judged = records[check, profiles.WINDOWS] >= 1e-9 and high > 0
            for i in range(bounds[check], bounds[check + 1] if is_judged else 0):
                amount, share = findings[OBSERVED, i], findings[SHARE, i]
                side = 1.0 if amount > findings[CEILING, i] * high else -1.0
                deviance, mark = 0.0, profiles.USUAL
                if side > 0 or amount < share * low:
                    usual = findings[CEILING, i] * high if side > 0 else share * low
                    # What is usual is itself only a mean over so many windows.
                    windows = mass / (high if side > 0 else low)
                    pooled = (amount + windows * usual) / (1 + windows)
                    deviance = poisson_deviance(amount, pooled)
                    deviance = max(deviance + windows * poisson_deviance(usual, pooled), 0.0)
                    dispersion = max(findings[DISPERSION, i], TOLERANCE * TOLERANCE * share * high)
                    deviance *= rules.weight / dispersion
                earlier = max(side * findings[profiles.EARLIER_EVIDENCE, i], 0.0)
                evidence = min(deviance + _CARRIED * earlier, deviance / (1 - _CARRIED))
                run = findings[RUN_SO_FAR, i]
                may_be_flagged = evidence > FLAG_SCORE * math.log(10)
                excess, habitual = amount - share * base, findings[profiles.HABITUAL_EXCESS, i]
                # Once its bursts have been learnt, an id's larger or longer one barely stands out.
                is_burst = side * deviance > 1 and 0 < abs(habitual) < 4 * excess
                if (is_burst and habitual < 0) or (
                    may_be_flagged and score_of(evidence, tests, calibration) >= FLAG_SCORE
                ):
                    mark, marked = FLAGGED, marked + excess
                    if max(run, 1.0) >= rules.accepted_run or max(run, 1.0) == rules.excused_run:
                        mark = profiles.ACCEPTED
                    elif abs(excess) <= habitual or (
                        kind == 2 and _has_habitual_id(findings, bounds, cells, i)
                    ):
                        mark, spared = profiles.HABITUAL, spared + excess
                elif is_burst and excess <= habitual:
                    # It still swells the total.
                    mark, spared = profiles.USUAL_BURST, spared + excess
                if mark > FLAGGED:
                    largest_excused = max(largest_excused, evidence)
                else:
                    largest = max(largest, evidence)
                    largest_fresh = largest_fresh if run else max(largest_fresh, evidence)
                findings[profiles.DEVIANCE, i], findings[MARK, i] = side * deviance, mark
                findings[EVIDENCE, i] = side * evidence
            tallies[check, SCORE] = max(
                score_of(largest, tests, calibration),
                excused(score_of(largest_excused, tests, calibration)),
            )
            tallies[check, LARGEST] = largest_fresh
            tallies[check, MARKED], tallies[check, EXCUSED] = marked, spared
        if is_second_round or by_forecast:
            break
        # A flood swells the total, so the others are judged again by the total without it.
        is_marked, nearest, most_partners = False, math.inf, -math.inf
        for mode in range(modes):
            excess, extra = tallies[mode, MARKED], tallies[modes + mode, MARKED]
            without = max(total - excess, 1e-3 * forecast)
            nearest = without if abs(without - forecast) < abs(nearest - forecast) else nearest
            most_partners = max(most_partners, extra)
            is_marked = is_marked or excess != 0 or extra != 0
        if not is_marked:
            break
        level, partners = nearest if nearest else total, count - most_partners
    best, spared = 0.0, tallies[-1, EXCUSED]
    for check in range(len(tallies)):
        best = max(best, tallies[check, SCORE])
        if check < modes and abs(tallies[check, EXCUSED]) > abs(spared):
            spared = tallies[check, EXCUSED]
    return level, best, spared


@kernel
def judge_pairs(
    findings: np.ndarray,
    bounds: np.ndarray,
    cells: np.ndarray,
    modelled: np.ndarray,
    lifts: np.ndarray,
    events: float,
    is_large: bool,
    checks: float,
    count: int,
    pairs: np.ndarray,
) -> float:
    """For new cells: how much less the model expects them than chance would.

    `modelled` and `lifts` are as in `WindowSummary`, and the profiles hold so many `events`.
    Fills in `Assessment.pairs`, and returns the highest score for the window.
    """
    own, new, best = bounds[-2], 0, 0.0
    for i in range(len(cells)):
        new += findings[SHARE, own + i] == 0
    tests = checks * (count if is_large else new)
    for i in range(len(cells)):
        random, least = 1.0, math.inf
        for mode in range(cells.shape[1] - 1):
            share = findings[SHARE, bounds[mode] + cells[i, mode]]
            random, least = random * share, min(least, share)
        if is_large:
            # A large window's cells are remembered only when they stand out.
            expected = modelled[i] if modelled[i] > random else random
            findings[CEILING, own + i] = max(findings[CEILING, own + i], expected)
        lift = modelled[i] / random if math.isnan(lifts[i]) else lifts[i]
        if findings[SHARE, own + i] == 0 and random > 0 and lift < 1:
            # An id with so many events may still do something new once in as many.
            chance = min(lift + 1 / (1 + events * least), 1.0)
            pairs[0, i] = math.log10(1 + (1 - chance) / (chance * tests))
            # Ids that chance would often have brought together have avoided each other.
            avoided = 1.0 if is_large else 1 + events * random
            # Doubled, or the small bursts of ordinary pairs would come before it.
            pairs[1, i] = min(2 * math.log10(avoided / chance), FLAG_SCORE)
            best = max(best, pairs[0, i])
    return best


@kernel
def calibrated(
    calibrations: np.ndarray, tallies: np.ndarray, profiled: int, has_values: bool
) -> np.ndarray:
    """A copy that has learnt the window's largest evidence of each kind."""
    result = calibrations.copy()
    for kind in range(len(result)):
        of_values = kind > 0 and profiled < len(tallies)
        if of_values and (kind > 1 or not has_values):
            continue
        largest, is_flagged = 0.0, False
        for check in range(profiled if of_values else 0, len(tallies) if of_values else profiled):
            # Where one kind of check is often far out, another is not trusted to be much steadier.
            share = 1.0 if _kind(check, profiled, tallies) == kind else 0.5
            largest = max(largest, share * tallies[check, LARGEST])
            is_flagged = is_flagged or tallies[check, SCORE] >= FLAG_SCORE
        calibrate(result[kind], largest, is_flagged)
    return result


@kernel
def score_each(
    findings: np.ndarray,
    bounds: np.ndarray,
    profiled: int,
    tallies: np.ndarray,
    calibrations: np.ndarray,
    checks: float,
) -> np.ndarray:
    """A score for each column; negative for a fall."""
    scores = np.empty(findings.shape[1], np.float64)
    for check in range(len(tallies)):
        calibration = calibrations[_kind(check, profiled, tallies)]
        for i in range(bounds[check], bounds[check + 1]):
            score = score_of(
                abs(findings[EVIDENCE, i]), tallies[check, TESTS] * checks, calibration
            )
            score = excused(score) if findings[MARK, i] > FLAGGED else score
            scores[i] = math.copysign(score, findings[EVIDENCE, i])
    return scores


@kernel
def best_of_cells(
    scores: np.ndarray, bounds: np.ndarray, profiled: int, cells: np.ndarray
) -> np.ndarray:
    """From `score_each`, the highest of each cell and its ids. An id that fell adds nothing."""
    modes, best = cells.shape[1] - 1, np.empty(len(cells), np.float64)
    for i in range(len(cells)):
        best[i] = 0.0
        for check in range(2 * modes + 1):
            if bounds[check] < bounds[check + 1]:
                place = i if check == 2 * modes else np.int64(cells[i, check % modes])
                score = scores[bounds[check] + place]
                best[i] = max(best[i], score if check < profiled else abs(score))
    return best


@kernel
def raise_lasting_cells(
    table: np.ndarray,
    records: np.ndarray,
    rules: Rules,
    bounds: np.ndarray,
    rows: np.ndarray,
    findings: np.ndarray,
    level: float,
    scores: np.ndarray,
) -> None:
    """Raise the `scores` of cells that have lately had more than their share in the long run.

    That finds what is too slow for any one window, and what has been accepted. It stays below an
    alert, and goes by the logarithm of the deviance, since traffic that lasts is not independent.
    """
    record = records[-1]
    share = (record[profiles.RECENT_MASS] + level) / (record[profiles.LONG_RUN_MASS] + level)
    for cell in range(len(scores)):
        i = bounds[-2] + cell
        recent = long_run = findings[OBSERVED, i]
        if rows[i] >= 0:
            row, age = rows[i], profiles.age_of(table, rows[i], 0, rules)
            recent += profiles.recent_share(age, rules) * table[row, profiles.RECENT]
            long_run += profiles.aged(table, row, 0, rules)[0] * table[row, profiles.LONG_RUN]
        if recent > share * long_run and findings[DISPERSION, i] > 0:
            dispersion = max(findings[DISPERSION, i], TOLERANCE * TOLERANCE * recent)
            deviance = poisson_deviance(recent, share * long_run) / dispersion
            scores[cell] = max(scores[cell], excused(math.log10(1 + deviance)))
