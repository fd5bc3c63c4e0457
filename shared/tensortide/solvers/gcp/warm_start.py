"""The first time steps, kept until there are enough of them for a static fit."""

import numpy as np

from tensortide.entries import Entries, gather_entries
from tensortide.settings import GcpSettings, Settings
from tensortide.state import State

_MOST_ENTRIES = 2**18


class WarmStart:
    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._state = settings, state

    @property
    def lasts(self) -> bool:
        return not self._state.meta["batches"] or "gcp/first_coords" in self._state.arrays

    def joined(self, entries: Entries) -> Entries:
        """The batch together with all that came before it."""
        arrays = self._state.arrays
        if "gcp/first_coords" not in arrays:
            return entries
        coords = np.concatenate([arrays["gcp/first_coords"], entries.coords()])
        values = np.concatenate([arrays["gcp/first_values"], entries.values])
        return gather_entries(coords, values, self._settings.merge, self._settings.dtype)

    def is_complete(self, entries: Entries) -> bool:
        """Whether these joined entries are enough."""
        wanted = (self._settings.gcp or GcpSettings()).warm_start
        # Counting batches too ends it for a stream that stays within a few time steps.
        seen = max(len(entries.rows[-1]), self._state.meta["batches"] + 1)
        return seen >= wanted or len(entries.values) > _MOST_ENTRIES

    def keep(self, entries: Entries) -> None:
        if self.is_complete(entries):
            self.end()
        else:
            self._state.arrays["gcp/first_coords"] = entries.coords()
            self._state.arrays["gcp/first_values"] = entries.values

    def end(self) -> None:
        self._state.arrays.pop("gcp/first_coords", None)
        self._state.arrays.pop("gcp/first_values", None)
