"""When to search: ever more rarely while nothing is found, and soon after the fit drops."""

from msgspec.structs import replace

from tensortide.solvers.component_search.search import Candidate, SearchResult
from tensortide.solvers.replay_buffer import MAX_BATCHES
from tensortide.state.schema.solvers import SearchSchedule

# The longest gap follows the cost of a search, so cheap ones stay frequent.
_ENTRIES_PER_GAP, _CHEAPEST_GAP, _LONGEST_GAP = 512, 24, 256
# While searches pay, the gap grows slowly, and only up to this.
_PAYING_GAP, _GROWTH, _BACKOFF = 32, 1.5, 3
# Or up to one batch for this many rows. A search rewrites each, and where most have an entry or
# two it always seems to pay.
_ROWS_PER_PAYING_GAP = 1024
# After an alarm: the batches that a new pattern gets to show itself, the gap from there to the
# next search, and the batches until another alarm may come, which bounds the cost.
_DELAY, _GAP_AFTER_ALARM, _COOLDOWN = 2, 4, 32
# In standard deviations of the fit: a drop counts from the first, up to the second, and the
# alarm comes when they add up to the third.
_SLACK, _LARGEST_DROP, _ALARM = 1, 4, 4
_LEAST_DEVIATION = 0.002
_MEMORY = 32
# A batch this many times the usual size would bend every component, so it cannot wait.
_OVERSIZED = 4
# Unless it is less than this share of the average component's history.
_BENDING_SHARE = 0.25
# An old stream's gap may be this share of its age, while the replay buffer still has every batch.
_GAP_PER_AGE = 1 / 8


def is_oversized(schedule: SearchSchedule, size: float) -> bool:
    return size > _OVERSIZED * schedule.size > 0


def can_bend(candidate: Candidate) -> bool:
    return candidate.share_of_history() * candidate.rank > _BENDING_SHARE


def after_batch(schedule: SearchSchedule, batch: int, fit: float, size: float) -> SearchSchedule:
    drop, rate = schedule.fit - fit, 1 / min(batch + 1, _MEMORY)
    deviations = min(drop / (schedule.variance**0.5 + _LEAST_DEVIATION), _LARGEST_DROP)
    # One huge value must not hide the oversized batches that come after it.
    is_lone = is_oversized(schedule, size) and not schedule.was_oversized
    counted = _OVERSIZED * schedule.size if is_lone else size
    updated = replace(
        schedule,
        size=schedule.size + rate * (counted - schedule.size),
        was_oversized=is_oversized(schedule, size),
        fit=schedule.fit - rate * drop,
        variance=schedule.variance + rate * (drop**2 - schedule.variance)
        if batch
        else schedule.variance,
        drops=max(0.0, schedule.drops + deviations - _SLACK),
    )
    if updated.drops < _ALARM or batch < schedule.cooldown_until:
        return updated
    due, gap = min(schedule.due, batch + _DELAY), min(schedule.gap, _GAP_AFTER_ALARM)
    return replace(updated, due=due, gap=gap, drops=0.0, cooldown_until=batch + _COOLDOWN)


def after_search(
    schedule: SearchSchedule, batch: int, entries: int, rows: int, result: SearchResult
) -> SearchSchedule:
    by_age = min(batch * _GAP_PER_AGE, MAX_BATCHES)
    affordable = min(max(entries / _ENTRIES_PER_GAP, _CHEAPEST_GAP, by_age), _LONGEST_GAP)
    paying = min(schedule.gap * _GROWTH, max(_PAYING_GAP, rows / _ROWS_PER_PAYING_GAP))
    gap = paying if result.paid_off else schedule.gap * _BACKOFF
    gap = min(gap, affordable, max(batch, 1))
    gap = min(gap, _GAP_AFTER_ALARM) if result.evicted_after else gap
    return replace(schedule, due=batch + round(gap), gap=gap)
