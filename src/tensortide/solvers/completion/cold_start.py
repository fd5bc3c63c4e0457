"""What to expect of entries to come: of new ids and time steps, and of drift."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.core.losses import Loss
from tensortide.kernels.losses import loss_code
from tensortide.kernels.stored_posteriors import MEAN, ROOT, follow_new_rows
from tensortide.solvers.completion.estimate import (
    Estimate,
    HierarchicalPrior,
    ValueScale,
    deviance_at,
)
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema import solvers as keys
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import entry_function

# A new row is expected to be like the mean of about this many that came before it. They count by
# their first entries, as those are what such a prior has to predict.
_NEW_ROWS_AVERAGED = 500
# Per batch that touches it, a row may move by this share of the prior's variance, if the model
# explains nothing. The more it explains, the less can have moved.
_DRIFT = 0.025
_OLD_ROW_WEIGHT = 0.01
# A time row's offset is negligible below this share of an entry's noise, if it is also below this
# share of the noise in the mean of its step's entries.
_OF_AN_ENTRY, _OF_A_STEP = 0.02, 1.0
_STEPS_AVERAGED, _LARGEST_EFFECT = (500, 16), 1e6
# Ratios of deviances and of mean squares that mark a change of magnitude.
_OUTWEIGHING, _FAR_LARGER = 4, 100


@dataclass
class ColdStartPrior:
    prior: HierarchicalPrior
    new_row: np.ndarray
    """Per mode, the row to expect of a new id or time step."""
    support: np.ndarray
    """Per mode, the weight of the new rows behind it."""
    drift: float
    level: float
    baseline: float
    """The best constant model at the last refit, and its deviance per entry."""
    square: float
    refitted_entries: float
    """The mean square of the model values in that refit, and how many entries it saw."""
    time_effects: list[float]
    """How far time rows have strayed from the expected one, over the long run and lately, as a
    multiple of what is negligible. Empty if that is not known."""

    @classmethod
    def from_refit(
        cls, estimate: Estimate, entries: Batch, scale: ValueScale, before: Self | None
    ) -> Self:
        new_row, quality = np.empty_like(estimate.prior.mean), estimate.quality
        support, parts = np.empty(len(estimate.rows)), entries.collect(_arrivals)
        for mode, rows in enumerate(estimate.rows):
            arrivals, counts = _earliest(entries.rows[mode], [part[mode] for part in parts])
            is_new = ~rows[:, ROOT].any(axis=1)
            later = is_new.sum() - np.sort(arrivals[is_new]).searchsorted(arrivals, "right")
            weights = counts * np.exp(-later / _NEW_ROWS_AVERAGED)
            # Older rows only matter where new rows are few.
            weights[~is_new] *= _OLD_ROW_WEIGHT
            support[mode] = weights.sum()
            new_row[mode] = weights @ rows[:, MEAN] / support[mode]

        drift = _DRIFT * quality.unexplained(scale.deviance) ** 3
        seen = scale.level, scale.deviance, scale.square, entries.nnz
        effect, lately = _time_effect(estimate, entries), before.time_effects[1:] if before else []
        return cls(estimate.prior, new_row, support, drift, *seen, [effect, max([effect, *lately])])

    def covers(self, entries: Batch, loss: Loss) -> bool:
        """False for values of such another magnitude that they outweigh all those refitted."""
        allowed = _OUTWEIGHING * self.baseline * (self.refitted_entries + entries.nnz)
        return entries.add_up(deviance_at, loss_code(loss), self.level) <= allowed

    def add_new_rows(
        self, mode: int, rows: np.ndarray, stored: np.ndarray, counts: np.ndarray
    ) -> None:
        """Move the expected row toward those that were not stored, which have so many entries."""
        before = self.new_row[mode], self.support.item(mode), _NEW_ROWS_AVERAGED
        self.support[mode] = follow_new_rows(*before, rows, stored, counts)

    def add_time_effect(self, estimate: Estimate, entries: Batch) -> None:
        effect, steps = _time_effect(estimate, entries), len(entries.rows[-1])
        self.time_effects = [
            mean + (effect - mean) * min(steps / memory, 1)
            for mean, memory in zip(self.time_effects, _STEPS_AVERAGED, strict=False)
        ]

    def leave_out(self, mode: int, rows: np.ndarray, remaining: int) -> None:
        """Take these rows out of the mode's mean, and move the expected new row with it."""
        mean = self.prior.mean[mode]
        shift = (mean - rows).sum(axis=0) / max(remaining, len(rows))
        self.prior = self.prior.copy()
        for means in self.prior.mean, self.new_row:
            # A nonnegative model's means must keep their sign.
            means[mode] += np.maximum(shift, -means[mode] / 2) if self.prior.least > 0 else shift

    def resized(self, components: ComponentMap) -> Self:
        old = self.prior
        columns = np.flatnonzero(np.isin(components.sources, old.columns))
        places = (components.sources[columns, None] == old.columns).argmax(axis=1)
        matrices = np.array(components.matrices)[:, old.columns][:, :, columns]
        mixed = partial(np.einsum, "nr,nrs->ns", order="C")
        mean, new_row = mixed(old.mean, matrices), mixed(self.new_row, matrices)
        variance = mixed(old.variance, np.square(matrices))
        correlation = np.ascontiguousarray(old.correlation[:, places][:, :, places])
        prior = replace(old, columns=columns, mean=mean, variance=variance, correlation=correlation)
        return replace(self, prior=prior, new_row=new_row)

    def widened(self, scale: ValueScale) -> HierarchicalPrior:
        """The hierarchical prior, with room for values far larger than it was learnt on."""
        prior = replace(self.prior.copy(), least=scale.least)
        if scale.square > _FAR_LARGER * self.square:
            prior.noise = max(prior.noise, scale.noise(scale.deviance))
            prior.variance[-1] += scale.square
        return prior

    @classmethod
    def load(cls, state: State) -> Self | None:
        """None before the first batch. What every batch changes is copied."""
        scalars = keys.PRIOR_SCALARS.get(state, None)
        if scalars is None:
            return None
        prior = HierarchicalPrior(
            keys.PRIOR_COLUMNS.get(state),
            keys.PRIOR_MEAN.get(state),
            keys.PRIOR_VARIANCE.get(state),
            keys.PRIOR_CORRELATION.get(state),
            scalars.noise,
            scalars.least,
        )
        return cls(
            prior,
            keys.NEW_ROW.get(state).copy(),
            keys.NEW_ROW_SUPPORT.get(state).copy(),
            scalars.drift,
            scalars.level,
            scalars.baseline,
            scalars.square,
            scalars.refitted_entries,
            scalars.time_effects,
        )

    def save(self, state: State) -> None:
        prior = self.prior
        keys.PRIOR_COLUMNS.set(state, prior.columns)
        keys.PRIOR_MEAN.set(state, prior.mean)
        keys.PRIOR_VARIANCE.set(state, prior.variance)
        keys.PRIOR_CORRELATION.set(state, prior.correlation)
        keys.NEW_ROW.set(state, self.new_row)
        keys.NEW_ROW_SUPPORT.set(state, self.support)
        seen = self.level, self.baseline, self.square, self.refitted_entries
        scalars = keys.PriorScalars(prior.noise, prior.least, self.drift, *seen, self.time_effects)
        keys.PRIOR_SCALARS.set(state, scalars)


def _time_effect(estimate: Estimate, entries: Batch) -> float:
    negligible = min(_OF_AN_ENTRY * entries.nnz / len(entries.rows[-1]), _OF_A_STEP)
    return min(estimate.quality.time_effect / negligible, _LARGEST_EFFECT)


@entry_function
def _arrivals(entries: Entries) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each mode: its rows, the first time step of each, and its entries in that step."""
    result, steps = [], entries.rows[-1][entries.cells[:, -1]]
    for rows, slices in zip(entries.rows, entries.cells.T, strict=True):
        arrivals = np.full(len(rows), entries.rows[-1][-1])
        np.minimum.at(arrivals, slices, steps)
        result.append((rows, arrivals, np.bincount(slices, arrivals[slices] == steps)))
    return result


def _earliest(
    rows: np.ndarray, parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """One mode's arrivals and their numbers of entries, from those of several shards."""
    found, steps, counts = map(np.concatenate, zip(*parts, strict=True))
    slices, arrivals = rows.searchsorted(found), np.full(len(rows), steps.max())
    np.minimum.at(arrivals, slices, steps)
    return arrivals, np.bincount(slices, counts * (arrivals[slices] == steps))
