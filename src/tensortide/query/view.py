"""One state as the answers see it, with what they derive from it cached."""

from collections.abc import Callable, Hashable, Iterator
from functools import reduce
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from tensortide.anomalies.reading import Anomaly
from tensortide.core.id_spelling import findable_as, respell
from tensortide.core.losses import LOSSES
from tensortide.errors import InputError
from tensortide.forecast import outlook
from tensortide.query.modes import find_mode
from tensortide.query.open_events import OPEN_PARTS, OpenEvents
from tensortide.ranking.features import entry_width
from tensortide.state import State
from tensortide.state.decomposition import Decomposition
from tensortide.state.factor import true_rows
from tensortide.state.history import LENGTH, read_entries
from tensortide.state.id_rows import IdIndex, turnover, vacant_rows
from tensortide.state.schema.erasure import FREED
from tensortide.state.schema.events import EARLIER_SPELLINGS, EVENTS, WINDOWS, mode_names
from tensortide.state.schema.model import EXTREME_CELLS, FACTOR, TRANSFORM
from tensortide.state.schema.ranking import side_keys

PARTS = (
    "ids:",
    FREED.part,
    FACTOR.part,
    TRANSFORM.part,
    EXTREME_CELLS.part,
    WINDOWS.part,
    *outlook.PARTS,
    *OPEN_PARTS,
)
"""All that a view reads, but for what rankings need."""

_T = TypeVar("_T")
_ROWS_AT_ONCE = 4096


def pieces(count: int) -> Iterator[slice]:
    """So many rows at a time that their float64 copies stay in the processor's cache."""
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE))


class View(Decomposition):
    """Call `changed` whenever the state has moved on."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._require_fitted()
        self.names = mode_names(state)
        self.time_mode = self.order - 1
        self.additive = self.settings.missing == "zero" and LOSSES[self.settings.loss].additive
        """Whether predictions are amounts that are linear in each row, and so can be summed."""
        self._indexes = [IdIndex(mode) for mode in range(len(state.ids))]
        self._cache: dict[Hashable, Any] = {}
        self.open_events = OpenEvents()
        """Those that the services have read and this version has not learnt."""
        self.open_alerts: list[Anomaly] = []

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows that were only declared are no ids."""
        return self._stored_shape()

    def changed(self) -> None:
        self._cache.clear()

    def cached(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def id_mode(self, mode: str | int) -> int:
        """The number of a mode other than time."""
        number = find_mode(self.names, mode)
        if number == self.time_mode:
            raise InputError(f"{self.names[number]} is the time mode, which has windows, not ids")
        return number

    def find(self, mode: int, ids: list[str]) -> np.ndarray:
        """The row of each id, or -1."""
        if not self.state.ids:
            size = self.factor(mode).table.size
            numbers = (int(text) if text.isdecimal() and len(text) < 19 else size for text in ids)
            rows = np.fromiter(numbers, np.int64, len(ids))
            return np.where((rows < size) & ~np.isin(rows, self.gaps(mode)), rows, -1)
        self._indexes[mode].catch_up(self.state)
        index = self._indexes[mode].rows
        rows = np.fromiter(map(index.get, ids, repeat(-1)), np.int64, len(ids))
        for place in np.flatnonzero(rows < 0).tolist():
            spelled = respell(ids[place])
            rows[place] = index.get(spelled, self._respelled_rows(mode).get(spelled, -1))
        return rows

    def _respelled_rows(self, mode: int) -> dict[str, int]:
        def compute() -> dict[str, int]:
            known = self.state.ids[mode] if EARLIER_SPELLINGS.exists(self.state) else []
            return {new: row for row, new in enumerate(findable_as(known)) if new != known[row]}

        return self.cached(("respelled", mode), compute)

    def gaps(self, mode: int) -> np.ndarray:
        """The rows that mean nothing: those of erased ids, or of indices that had no entry."""

        def compute() -> np.ndarray:
            if self.state.ids:
                return vacant_rows(self.state, mode)
            factor = self.factor(mode)
            rows = np.arange(factor.table.first, factor.table.size)
            return rows[~factor.is_written(rows)]

        return self.cached(("gaps", mode), compute)

    def size(self, mode: int) -> int:
        """The mode's rows, less those of erased ids."""
        now = turnover(self.state, mode)
        return self.factor(mode).table.size - (now.freed - now.reused)

    def ids(self, mode: int, rows: np.ndarray) -> list[str]:
        name: Callable[[int], str] = self.state.ids[mode].__getitem__ if self.state.ids else str
        return list(map(name, rows.tolist()))

    def history_lengths(self, modes: tuple[int, int], rows: np.ndarray) -> np.ndarray:
        """How many entries of the second mode these rows of the first have. Row -1 has none."""
        return side_keys(*modes).slots.get(self.state).read_or_zeros(rows)[:, LENGTH]

    def history_entries(
        self, modes: tuple[int, int], rows: np.ndarray, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of those entries or the latest `most` of each row: its place in `rows`, and itself."""
        keys = side_keys(*modes)
        slots = keys.slots.get(self.state).read_or_zeros(rows)
        return read_entries(slots, keys.log.get(self.state), self.entry_width, most)

    @property
    def entry_width(self) -> int:
        return self.cached("entry width", lambda: entry_width(EVENTS.get(self.state).seen_modes))

    def is_learnt_since(
        self, modes: tuple[int, int], rows: np.ndarray, partners: np.ndarray
    ) -> np.ndarray:
        """A mask of the pairs of which `history_entries` has given a later version's entry."""
        return np.zeros(len(rows), bool)

    def columns(self, mode: int) -> np.ndarray:
        """The factor transposed, (rank, rows): the layout that is fastest to score."""

        def compute() -> np.ndarray:
            factor = self.factor(mode)
            stored = factor.table.data
            columns = np.empty((factor.rank, len(stored)), stored.dtype)
            for piece in pieces(len(stored)):
                columns[:, piece] = true_rows(stored[piece], factor.carries, factor.transform).T
            return columns

        return self.cached(("columns", mode), compute)

    def gram(self, mode: int) -> np.ndarray:
        def compute() -> np.ndarray:
            columns = self.columns(mode)
            wide = (columns[:, piece].astype(np.float64) for piece in pieces(columns.shape[1]))
            return reduce(np.add, (part @ part.T for part in wide))

        return self.cached(("gram", mode), compute)

    def mean_row(self, mode: int) -> np.ndarray:
        def compute() -> np.ndarray:
            return self.columns(mode).sum(1, dtype=np.float64) / max(self.size(mode), 1)

        return self.cached(("mean", mode), compute)

    def rows_or_fallback(self, mode: int, rows: np.ndarray) -> np.ndarray:
        """True rows in float64. For -1, the solver's row for a new id or else the mean row."""
        factor = self.factor(mode)
        result = factor.rows(np.maximum(rows, 0)).astype(np.float64)
        if (rows < 0).any():
            result[rows < 0] = self.mean_row(mode) if factor.fallback is None else factor.fallback
        return result
