"""Making entries of events, so that the order in which they came leaves no trace."""

from typing import NamedTuple, Self

import numpy as np

from tensortide.config.root import Config
from tensortide.core.losses import Merge
from tensortide.tensor.entries import Entries, gather_entries


class Merging(NamedTuple):
    rule: Merge
    dtype: str
    needs_times: bool

    @classmethod
    def of(cls, config: Config) -> Self:
        rule, dtype = config.settings.merge, config.settings.dtype
        # Sums of float32 values are made in float64, where their order leaves no trace.
        rounds = dtype == "float64" and config.events.value is not None
        return cls(rule, dtype, rule == "latest" or rounds)

    def merge(
        self, coords: np.ndarray, values: np.ndarray, times: np.ndarray | None
    ) -> tuple[Entries, Entries | None]:
        """The entries and, where a cell's latest reading counts, their times."""
        if self.rule == "latest":
            assert times is not None
            return self._latest(coords, values, times)
        entries = gather_entries(coords, values, self.rule, self.dtype)
        if entries.nnz < len(values) and self.needs_times:
            assert times is not None
            order = np.lexsort((values, times))
            entries = gather_entries(coords[order], values[order], self.rule, self.dtype)
        return entries, None

    def _latest(
        self, coords: np.ndarray, values: np.ndarray, times: np.ndarray
    ) -> tuple[Entries, Entries]:
        places = gather_entries(coords, np.arange(len(values)), "latest", np.float64)
        if places.nnz < len(values):
            # Of two values for a cell at the same instant, the larger counts as the later.
            order = np.lexsort((values, times))
            places = gather_entries(coords[order], order, "latest", np.float64)
        chosen = places.values.astype(np.intp)
        return (
            places._replace(values=values[chosen].astype(self.dtype)),
            places._replace(values=times[chosen].astype(np.float64)),
        )
