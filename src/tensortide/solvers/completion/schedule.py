"""When the entries in the replay buffer are refitted together, and when they are dropped."""

import math

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.core.settings import Settings
from tensortide.solvers.replay_buffer import ReplayBuffer
from tensortide.state import State
from tensortide.state.schema.solvers import REFIT_COUNTERS, RefitCounters
from tensortide.tensor.entries import Entries, gather_entries, numbered_by
from tensortide.tensor.entry_functions import entry_function

# Entries are dropped once a refit has seen enough of them, in all and for each id, and enough time
# steps to tell the components apart; or the most that are ever held; or some that have decayed.
ENOUGH_ENTRIES = 2**17
_ENOUGH_PER_ID = 20
_MOST_ENTRIES = 2**21
_DECAYED_HALF_LIVES = 8
# An entry that the model cannot explain brings a refit nearer as this many others would.
_MOST_MISFIT = 8
# More than this in all is no accident of one or two entries.
_LEAST_TOTAL_MISFIT = 64


class BufferSchedule:
    """A refit is due when as many entries have come as the last one saw, so that each entry bears
    a constant share of the cost.

    A cell sent again and a batch that the priors cannot fit also start one, if it can be paid for
    from a credit to which every entry adds.
    """

    def __init__(self, settings: Settings, state: State) -> None:
        self.rank, self.half_life = settings.rank, settings.half_life or math.inf
        self.buffer, self._state = ReplayBuffer(state, np.float64), state
        if not REFIT_COUNTERS.exists(state):
            REFIT_COUNTERS.set(state, RefitCounters(wait=0, credit=ENOUGH_ENTRIES))

    @property
    def counters(self) -> RefitCounters:
        return REFIT_COUNTERS.get(self._state)

    @property
    def is_everything(self) -> bool:
        """Whether the model has seen no entries but these."""
        return self.counters.epoch == 1

    def is_due(self, entries: Batch, replaces: bool, now: int) -> bool:
        counters = self.counters
        return (
            entries.nnz >= counters.wait
            or now - counters.refitted_at >= _DECAYED_HALF_LIVES / 2 * self.half_life
            or (replaces and self._has_credit)
        )

    def is_poorly_fitted(self, entries: Batch, misfit: float) -> bool:
        """Whether a batch that left this `misfit` needs a refit at once."""
        return misfit > max(_MOST_MISFIT, _LEAST_TOTAL_MISFIT / entries.nnz) and self._has_credit

    @property
    def _has_credit(self) -> bool:
        return self.counters.credit >= len(self.buffer)

    def prepare(self, entries: Batch) -> None:
        """Fetch entries that may be held later, when the state has changed and nothing may fail."""
        if entries.nnz < _MOST_ENTRIES:
            entries.fetch()

    def joined(self, entries: Batch) -> Batch:
        """The entries held and these, which replace them where they share a cell."""
        if not len(self.buffer):
            return entries
        given = entries.fetch()
        held = self.buffer.coords[:, 0] >= 0
        coords = np.vstack([self.buffer.coords[held], given.coords()])
        values = np.append(self.buffer.values[held], given.values)
        return entries.beside(gather_entries(coords, values, "latest", np.float64))

    def add(self, entries: Batch, misfit: float) -> None:
        """`misfit` is the entries' deviance over what the noise accounts for."""
        count, counters = entries.nnz, self.counters
        self._append(entries, counters)
        counters.wait -= count * min(max(misfit, 1), _MOST_MISFIT)
        REFIT_COUNTERS.set(self._state, counters)

    def add_refitted(self, entries: Batch, refitted: Batch, now: int, oldest: int) -> None:
        """Add entries that have been `refitted` together with those held, which reach back to the
        position `oldest`."""
        count, counters = len(self.buffer) + entries.nnz, self.counters
        if entries.nnz < counters.wait:
            counters.credit = max(0, counters.credit - count)
        *ids, steps = refitted.rows
        enough = max(ENOUGH_ENTRIES, _ENOUGH_PER_ID * sum(map(len, ids)))
        is_enough = count >= enough and len(steps) >= self.rank
        is_decayed = now - oldest >= _DECAYED_HALF_LIVES * self.half_life
        if is_enough or is_decayed or count >= _MOST_ENTRIES:
            self.buffer.drop_oldest(len(self.buffer))
            counters.wait, counters.epoch = min(enough, _MOST_ENTRIES), counters.epoch + 1
        else:
            self._append(entries, counters)
            counters.wait = min(count, _MOST_ENTRIES - count)
        counters.refitted_at = now
        REFIT_COUNTERS.set(self._state, counters)

    def erase(self, mode: int, rows: np.ndarray) -> None:
        """Only a refit takes the entries out of the other rows, so they bring one nearer."""
        self.hasten(self.buffer.erase(mode, rows))

    def hasten(self, entries: float) -> None:
        counters = self.counters
        counters.wait = max(counters.wait - entries, 0)
        REFIT_COUNTERS.set(self._state, counters)

    def replaced_by(self, entries: Batch) -> Entries | None:
        """The cells of `entries` that are held, with the values that they had until now."""
        if entries.rows[-1][0] > self.counters.newest:
            return None
        coords = self.buffer.coords
        held = np.flatnonzero(coords[:, -1] >= entries.rows[-1][0])
        for mode, rows in enumerate(entries.rows):
            held = held[np.isin(coords[held, mode], rows)]
        if not len(held):
            return None
        parts = entries.collect(_held_values, coords[held], self.buffer.values[held])
        found, old = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort(found.T[::-1])
        return numbered_by(entries.rows, found[order], old[order]) if len(old) else None

    def _append(self, entries: Batch, counters: RefitCounters) -> None:
        self.buffer.append(entries)
        counters.credit = min(counters.credit + entries.nnz, 2 * ENOUGH_ENTRIES)
        counters.newest = max(counters.newest, entries.rows[-1].item(-1))


@entry_function
def _held_values(
    entries: Entries, coords: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The entries' cells that are among `coords`, and the last of the `values` of each."""
    latest = dict(zip(map(tuple, coords.tolist()), values.tolist(), strict=True))
    cells = entries.coords()
    cells = cells[cells[:, -1] <= coords[:, -1].max()]
    old = np.array([latest.get(tuple(cell), np.nan) for cell in cells.tolist()])
    return cells[~np.isnan(old)], old[~np.isnan(old)]
