"""When to search: ever more rarely while nothing is found, and soon after the fit drops."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from tensortide.solvers.component_search.search import Outcome

# The longest gap follows the cost of a search, so cheap ones stay frequent.
_ENTRIES_PER_GAP, _CHEAPEST_GAP, _LONGEST_GAP = 512, 24, 256
# While searches pay, the gap grows slowly, and only up to this.
_PAYING_GAP, _GROWTH, _FRUITLESS_GROWTH = 32, 1.5, 3
# Or up to one batch for this many rows. A search rewrites each, and where most have an entry or
# two it always seems to pay.
_ROWS_PER_PAYING_GAP = 1024
# After an alarm: the batches that a new pattern gets to show itself, the gap from there to the
# next search, and the batches until another alarm may come, which bounds the cost.
_DELAY, _GAP_AFTER_ALARM, _CALM = 2, 4, 32
# In standard deviations of the fit: a drop counts from the first, up to the second, and the
# alarm comes when they add up to the third.
_SLACK, _LARGEST_DROP, _ALARM = 1, 4, 4
_LEAST_DEVIATION = 0.002
_MEMORY = 32
# A batch this many times the usual size would bend every component, so it cannot wait.
_OUTSIZE = 4


class Schedule(Struct, frozen=True):
    due: int = 0
    """The next batch to search after."""
    gap: float = 1.0
    size: float = 0.0
    """The usual sum of a batch's squared values."""
    fit: float = 0.0
    """The usual fit of a batch."""
    variance: float = 0.01
    drops: float = 0.0
    """A cumulative sum of the fit's shortfalls (CUSUM)."""
    calm_until: int = 8

    def is_outsize(self, size: float) -> bool:
        return size > _OUTSIZE * self.size > 0

    def after_batch(self, batch: int, fit: float, size: float) -> Self:
        drop, rate = self.fit - fit, 1 / min(batch + 1, _MEMORY)
        deviations = min(drop / (self.variance**0.5 + _LEAST_DEVIATION), _LARGEST_DROP)
        updated = replace(
            self,
            size=self.size + rate * (size - self.size),
            fit=self.fit - rate * drop,
            variance=self.variance + rate * (drop**2 - self.variance) if batch else self.variance,
            drops=max(0.0, self.drops + deviations - _SLACK),
        )
        if updated.drops < _ALARM or batch < self.calm_until:
            return updated
        due, gap = min(self.due, batch + _DELAY), min(self.gap, _GAP_AFTER_ALARM)
        return replace(updated, due=due, gap=gap, drops=0.0, calm_until=batch + _CALM)

    def after_search(self, batch: int, entries: int, rows: int, outcome: Outcome) -> Self:
        affordable = min(max(entries / _ENTRIES_PER_GAP, _CHEAPEST_GAP), _LONGEST_GAP)
        paying = min(self.gap * _GROWTH, max(_PAYING_GAP, rows / _ROWS_PER_PAYING_GAP))
        gap = paying if outcome.fruitful else self.gap * _FRUITLESS_GROWTH
        gap = min(gap, affordable, max(batch, 1))
        gap = min(gap, _GAP_AFTER_ALARM) if outcome.since_death else gap
        return replace(self, due=batch + round(gap), gap=gap)
