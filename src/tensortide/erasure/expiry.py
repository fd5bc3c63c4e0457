"""Finding the ids that have been silent for as long as `expire` in [events] says."""

import numpy as np

from tensortide.backends.batch import Batch
from tensortide.config.events import EventsConfig
from tensortide.state import State
from tensortide.state.id_rows import vacant_rows
from tensortide.state.schema.erasure import LAST_SEEN, SEEN_OFFSET, SWEPT
from tensortide.state.schema.events import WINDOW_CLOCK, WINDOWS
from tensortide.state.schema.model import NOW, POSITION, TIME_POSITIONS
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import entry_function

# An erasure reads as much as the windows of one span have left, such as a popular item's history.
# So a fixed number of them in each span costs a fixed amount for each event.
_SWEEPS_PER_SPAN = 16


class Expiry:
    """Ids that the state had before their mode began to expire count as just seen."""

    def __init__(self, state: State, events: EventsConfig) -> None:
        self._state, self._spans = state, events.expiry_windows
        self._calendar = events.calendar()
        for mode, ids in enumerate(state.ids):
            key = LAST_SEEN.at(mode=mode)
            if mode not in self._spans:
                key.remove(state)
                SWEPT.at(mode=mode).remove(state)
            elif key.find(state) is None and (table := key.open(state, 1, np.int64)) and ids:
                table.append(np.full((len(ids), 1), self._now + SEEN_OFFSET))
                table.data[vacant_rows(state, mode)] = 0

    def note(self, batch: Batch) -> None:
        """After the state has been given the batch's ids and time rows."""
        for mode in self._spans:
            table, rows = LAST_SEEN.at(mode=mode).get(self._state), batch.rows[mode]
            places = self._places(batch.rows[-1]) + SEEN_OFFSET
            table.grow(len(self._state.ids[mode]))
            table.mark(rows)
            if len(places) == 1:
                table.data[rows] = np.maximum(table.data[rows], places)
                continue
            for own, latest in batch.collect(_latest_places, mode, batch.rows[-1], places):
                table.data[own, 0] = np.maximum(table.data[own, 0], latest)

    def take_silent(self) -> dict[int, np.ndarray]:
        """By mode, the rows that have to be erased now."""
        silent = {}
        for mode, span in self._spans.items():
            now, swept = self._now, SWEPT.at(mode=mode)
            if now - swept.get(self._state, -SEEN_OFFSET) >= max(span // _SWEEPS_PER_SPAN, 1):
                swept.set(self._state, now)
                table = LAST_SEEN.at(mode=mode).get(self._state)
                last = table.data[:, 0]
                table.mark(ahead := np.flatnonzero(last > now + SEEN_OFFSET))
                last[ahead] = now + SEEN_OFFSET
                if len(rows := np.flatnonzero((last > 0) & (last <= now - span + SEEN_OFFSET))):
                    silent[mode] = rows
        return silent

    def _places(self, time_rows: np.ndarray) -> np.ndarray:
        """The clock may yet follow a stray. If it has not by the next sweep, that corrects it."""
        state = self._state
        dated = self._calendar.positions(WINDOWS.get(state).read(time_rows)[:, 0])
        placed = TIME_POSITIONS.get(state).read(time_rows)[:, POSITION]
        return np.maximum(placed, dated - WINDOW_CLOCK.get(state).origin)

    @property
    def _now(self) -> int:
        positions = TIME_POSITIONS.get(self._state).data
        return positions.item(-1, NOW) if len(positions) else 0


@entry_function
def _latest_places(
    entries: Entries, mode: int, time_rows: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    coords, rows = entries.coords(), entries.rows[mode]
    latest = np.zeros(len(rows), np.int64)
    slices, steps = rows.searchsorted(coords[:, mode]), time_rows.searchsorted(coords[:, -1])
    np.maximum.at(latest, slices, places[steps])
    return rows, latest
