"""The entries of the newest batches, kept so that they can be learnt again."""

import numpy as np

from tensortide.core.losses import Merge
from tensortide.state import State
from tensortide.tensor.entries import Entries, gather_entries

MAX_ENTRIES = 2**17
MAX_BATCHES = 128


class SlidingReplayBuffer:
    """Holds every entry of the time steps from some step on, within the two limits.

    Each batch has its own arrays, so a store writes it once.
    """

    def __init__(self, state: State) -> None:
        self._arrays = state.arrays
        self._held = state.meta.setdefault("recent", {"step": 0, "first": 0, "stop": 0, "size": 0})

    def takes(self, entries: Entries) -> bool:
        newest = entries.rows[-1].item(-1)
        return len(entries.values) <= MAX_ENTRIES and newest >= self._held["step"]

    def add(self, entries: Entries) -> None:
        held = self._held
        if not self.takes(entries):
            self.forget_before(entries.rows[-1].item(-1) + 1)
            return
        coords = np.empty(entries.cells.shape, np.int32)
        for mode, rows in enumerate(entries.rows):
            coords[:, mode] = rows.take(entries.cells[:, mode])
        self._arrays[f"recent/{held['stop']}/coords"] = coords
        self._arrays[f"recent/{held['stop']}/values"] = entries.values
        held["stop"] += 1
        held["size"] += len(coords)
        while held["size"] > MAX_ENTRIES or held["stop"] - held["first"] > MAX_BATCHES:
            self.forget_before(self._newest_step(held["first"]) + 1)

    def forget_before(self, step: int) -> None:
        held = self._held
        held["step"] = max(held["step"], step)
        while held["first"] < held["stop"] and self._newest_step(held["first"]) < held["step"]:
            del self._arrays[f"recent/{held['first']}/coords"]
            held["size"] -= len(self._arrays.pop(f"recent/{held['first']}/values"))
            held["first"] += 1

    def entries(self, merge: Merge = "sum") -> Entries | None:
        """All that is held, as one batch."""
        batches = range(self._held["first"], self._held["stop"])
        if not batches:
            return None
        coords = np.concatenate([self._arrays[f"recent/{batch}/coords"] for batch in batches])
        values = np.concatenate([self._arrays[f"recent/{batch}/values"] for batch in batches])
        # Late entries may belong to steps whose other entries are gone.
        whole = coords[:, -1] >= self._held["step"]
        coords = coords.compress(whole, axis=0).astype(np.int64)
        return gather_entries(coords, values[whole], merge, values.dtype)

    def _newest_step(self, batch: int) -> int:
        return int(self._arrays[f"recent/{batch}/coords"][:, -1].max())
