"""The newest entries, which are kept for a while so that they can be reviewed together."""

import math

import numpy as np

from tensortide.core.settings import Settings
from tensortide.state import State
from tensortide.tensor.entries import Entries

# Entries are let go once a review has seen enough of them, in all and for each id, and enough time
# steps to tell the components apart; or the most that are ever held; or some that have faded.
ENOUGH_ENTRIES = 2**17
_ENOUGH_PER_ID = 20
_MOST_ENTRIES = 2**21
_FADED_HALF_LIVES = 8
# An entry that the model cannot explain brings a review nearer as this many others would.
_MOST_SURPRISE = 8
# More than this in all is no accident of one or two entries.
_STARTLING = 64


class Recent:
    """A review is due when as many entries have come as the last one saw, so that each entry bears
    a constant share of the cost.

    A cell sent again and a batch that the priors cannot fit also start one, if it can be paid for
    from a credit to which every entry adds.
    """

    def __init__(self, settings: Settings, state: State) -> None:
        self.rank, self.half_life = settings.rank, settings.half_life or math.inf
        self.table = state.table("completion/recent", state.meta["order"] + 1, np.float64)
        self.status = state.meta.setdefault(
            "completion/recent",
            {"wait": 0, "credit": ENOUGH_ENTRIES, "reviewed": 0, "newest": 0, "epoch": 1},
        )

    @property
    def epoch(self) -> int:
        """Rises whenever the entries are let go."""
        return int(self.status["epoch"])

    @property
    def is_everything(self) -> bool:
        """Whether the model has seen no entries but these."""
        return self.epoch == 1

    def is_due(self, entries: Entries, replaces: bool, now: int) -> bool:
        return (
            len(entries.values) >= self.status["wait"]
            or now - self.status["reviewed"] >= _FADED_HALF_LIVES / 2 * self.half_life
            or (replaces and self._has_credit)
        )

    def is_startled(self, entries: Entries, surprise: float) -> bool:
        """Whether to review a batch at once, that was fitted with this `surprise`."""
        return surprise > max(_MOST_SURPRISE, _STARTLING / len(entries.values)) and self._has_credit

    @property
    def _has_credit(self) -> bool:
        return bool(self.status["credit"] >= len(self.table.data))

    def joined(self, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and values held, followed by those of `entries`."""
        held = self.table.data
        coords = np.vstack([held[:, :-1].astype(np.int64), entries.coords()])
        return coords, np.append(held[:, -1], entries.values)

    def add(self, entries: Entries, surprise: float) -> None:
        """`surprise` is the entries' deviance over what the noise accounts for."""
        count, status = len(entries.values), self.status
        self.table.append(np.column_stack([entries.coords(), entries.values]))
        status["wait"] -= count * min(max(surprise, 1), _MOST_SURPRISE)
        status["credit"] = min(status["credit"] + count, 2 * ENOUGH_ENTRIES)
        status["newest"] = max(status["newest"], int(entries.rows[-1][-1]))

    def add_reviewed(self, entries: Entries, reviewed: Entries, now: int) -> None:
        """Add entries that have been `reviewed` together with those held."""
        count = len(self.table.data) + len(entries.values)
        if len(entries.values) < self.status["wait"]:
            self.status["credit"] = max(0, self.status["credit"] - count)
        *ids, steps = reviewed.rows
        enough = max(ENOUGH_ENTRIES, _ENOUGH_PER_ID * sum(map(len, ids)))
        is_enough = count >= enough and len(steps) >= self.rank
        is_faded = now - steps[0] >= _FADED_HALF_LIVES * self.half_life
        if is_enough or is_faded or count >= _MOST_ENTRIES:
            self.table.drop_before(self.table.size)
            self.status.update(wait=min(enough, _MOST_ENTRIES), reviewed=now, epoch=self.epoch + 1)
        else:
            self.add(entries, 0)
            self.status.update(wait=min(count, _MOST_ENTRIES - count), reviewed=now)

    def replaced_by(self, entries: Entries) -> Entries | None:
        """The cells of `entries` that are held, with the values that they had until now."""
        if entries.rows[-1][0] > self.status["newest"]:
            return None
        held = self.table.data
        held = held[held[:, -2] >= entries.rows[-1][0]]
        for mode, rows in enumerate(entries.rows):
            held = held[np.isin(held[:, mode].astype(np.int64), rows)]
        latest = {tuple(cell): value for *cell, value in held.tolist()}
        old = np.array([latest.get(tuple(cell), np.nan) for cell in entries.coords().tolist()])
        found = ~np.isnan(old)
        return Entries(entries.rows, entries.cells[found], old[found]) if found.any() else None
