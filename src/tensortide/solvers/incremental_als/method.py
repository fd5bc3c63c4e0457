"""DTD with a half-life, and able to learn its newest time steps again."""

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.core.settings import Settings
from tensortide.kernels.dense import gram
from tensortide.kernels.least_squares import ALL, CROSS, OLD, UNTOUCHED, normalising_scales
from tensortide.solvers.component_search.ageing import weight, weighted
from tensortide.solvers.component_search.interface import Effort
from tensortide.solvers.dtd.solver import Dtd
from tensortide.solvers.incremental_als.candidate import GaussianDraft
from tensortide.state import State
from tensortide.tensor.entries import Entries

_AGED_GRAM = "gaussian/aged_gram"
_LEAST_SQUARED_NORM = 1e-60


class IncrementalAls:
    """A step's weight enters as its square root, on the step's entries and on its time row.

    The Gram of the time rows so weighted is kept beside the plain one.
    """

    effort = Effort(batch=1, before=2, with_spares=8, after=4)
    # A single sweep without spares would bend every component toward a huge value.
    outsize_effort = effort._replace(before=0)

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._arrays, self._dtd = settings, state.arrays, Dtd(settings, state)
        self._time = self._dtd.factors[-1]
        if settings.half_life:
            state.arrays.setdefault(_AGED_GRAM, np.zeros_like(self._time.gram))

    def draft(self, entries: Entries, shape: tuple[int, ...], backend: Backend) -> GaussianDraft:
        return self._draft(entries, shape[-1], self._time.table.size, backend)

    def redraft(self, entries: Entries, backend: Backend) -> GaussianDraft:
        return self._draft(entries, self._time.table.size, entries.rows[-1].item(0), backend)

    def keep(self, draft: GaussianDraft, shape: tuple[int, ...]) -> None:
        time, steps = len(shape) - 1, draft.entries.rows[-1]
        scales = normalising_scales(draft.grams)
        # Rows this small round to zero, and would no longer match their Gram.
        draft.steps[time][:, draft.grams[time, ALL].diagonal() < _LEAST_SQUARED_NORM] = 0
        if len(draft.buried):
            draft.steps[time][draft.buried] = 0
        if self._settings.half_life:
            self._arrays[_AGED_GRAM] = draft.grams[time, ALL] * np.outer(scales[time], scales[time])
            draft.workspace.rows(time)[:] /= self._roots(steps, shape[time])
            draft.grams[time, UNTOUCHED] = self._time.split(steps)[1]
        self._dtd.keep(draft, shape, scales)

    def activity(self, steps: np.ndarray, size: int) -> np.ndarray:
        return np.square(self._time.read(steps)[:, : self._time.rank] * self._roots(steps, size))

    def retire(self, first: int) -> None:
        self._dtd.retire(first)

    def _draft(self, entries: Entries, size: int, fresh: int, backend: Backend) -> GaussianDraft:
        """The history leaves out the time steps from `fresh` on."""
        starts, grams = self._dtd.start(entries)
        time, steps, rank = len(starts) - 1, entries.rows[-1], self._time.rank
        if self._settings.half_life or fresh < self._time.table.size:
            rows, stored = starts[time][0], len(starts[time][1])
            if self._settings.half_life:
                roots = self._roots(steps, size)
                rows *= roots
                entries = weighted(entries, roots[:, 0])
                grams[time, UNTOUCHED] = self._aged_gram_without(rows[:stored], size)
            prior = rows[: steps.searchsorted(fresh)].copy()
            grams[time, OLD] = grams[time, CROSS] = grams[time, UNTOUCHED] + gram(prior, rank)
            grams[time, ALL] = grams[time, UNTOUCHED] + gram(rows, rank)
            starts[time] = rows, prior
        order = [time, *range(time)] if self._time.table.size else [*range(time), time]
        return GaussianDraft(self._settings, entries, starts, grams, order, backend)

    def _aged_gram_without(self, rows: np.ndarray, size: int) -> np.ndarray:
        fading = weight(size - self._time.table.size, self._settings.half_life)
        whole = self._arrays[_AGED_GRAM] * fading
        if not len(rows):
            return whole
        # The rows are rounded, which must not leave the rest indefinite.
        norms = np.sqrt(np.maximum(whole.diagonal(), 1e-100))
        sizes = np.outer(norms, norms)
        values, vectors = np.linalg.eigh((whole - gram(rows, self._time.rank)) / sizes)
        return (vectors * np.where(values > 1e-5, values, 0)) @ vectors.T * sizes

    def _roots(self, steps: np.ndarray, size: int) -> np.ndarray:
        return np.sqrt(weight(size - 1 - steps, self._settings.half_life))[:, None]
