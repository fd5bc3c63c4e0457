"""Where a client's model comes from: Redis, or a state in this process."""

from typing import Any

import numpy as np

from tensortide.core.id_spelling import respell
from tensortide.errors import UnknownIdError
from tensortide.query import status
from tensortide.query.first_rankings import FirstRankings, awaits_first_window
from tensortide.query.modes import find_mode
from tensortide.query.open_events import OpenLogFollower, decode_alerts
from tensortide.query.timeline import Timeline
from tensortide.query.view import PARTS, View
from tensortide.state import State
from tensortide.state.migrations import FORMAT
from tensortide.state.schema.events import EARLIER_SPELLINGS, mode_names
from tensortide.store.connection import Connection
from tensortide.store.layout import Catalog
from tensortide.store.lookup import look_up
from tensortide.store.mirror import Mirror
from tensortide.store.open_log import read_open_alerts

# Larger look-ups come from the copy, so that they do not hold Redis up.
_MOST_LOOKED_UP = 10_000


class LocalSource:
    def __init__(self, state: State, view: View | None = None) -> None:
        self._state, self._view = state, view

    def changed(self) -> None:
        """Its owner has moved the state on."""
        if self._view:
            self._view.changed()

    def status(self) -> status.Status:
        return status.find_status(self._state, Catalog.of(self._state), None)

    def view(self, parts: tuple[str, ...] = ()) -> View:
        self._view = self._view or View(self._state)
        return self._view

    def ranked(self, parts: tuple[str, ...]) -> View | FirstRankings:
        return self.view(parts)

    def alerted(self, parts: tuple[str, ...]) -> View:
        return self.view(parts)

    def rows(self, mode: str | int, ids: list[str]) -> np.ndarray:
        return _rows(self.view(), mode, ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalSource, (self._state,)

    def close(self) -> None:
        pass


class RedisSource:
    """Copies the model on first need. From then on a question costs one small round trip, and
    after a commit also the rows that it changed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._mirror = Mirror(connection, PARTS)
        self._windows = Mirror(connection, status.PARTS)
        self._open_log = OpenLogFollower(connection)
        self._view: View | None = None

    def status(self) -> status.Status:
        head = self._windows.refresh()
        if head is None:
            raise self._connection.missing_model()
        return status.find_status(self._windows.state, head.catalog, head.version)

    def view(self, parts: tuple[str, ...] = ()) -> View:
        """The latest version, with `parts` beside those that every answer needs."""
        return self._view_of(self._refresh(parts))

    def ranked(self, parts: tuple[str, ...]) -> View | FirstRankings:
        """A view with its open events or, before the first window is learnt, those alone."""
        if not parts:
            return self.view()
        state = self._refresh(parts, self._open_log.fetch())
        events = self._open_log.settle(state)
        if awaits_first_window(state):
            return FirstRankings(state, events)
        view = self._view_of(state)
        view.open_events = events
        return view

    def alerted(self, parts: tuple[str, ...]) -> View:
        """A view with the alerts of its open windows."""
        alerts, stamp = read_open_alerts(self._connection)
        view = self._view_of(self._refresh(parts, stamp))
        view.open_alerts = decode_alerts(alerts)
        return view

    def _refresh(self, parts: tuple[str, ...], stamp: str | None = None) -> State:
        mirror = self._mirror
        mirror.follow(parts)
        before = mirror.head
        if (head := mirror.refresh(stamp)) is None:
            raise self._connection.missing_model()
        if self._view and (before is None or head.revision != before.revision):
            self._view.changed()
        return mirror.state

    def _view_of(self, state: State) -> View:
        if self._view is None or self._view.state is not state:
            self._view = View(state)
        return self._view

    def rows(self, mode: str | int, ids: list[str]) -> np.ndarray:
        if len(ids) <= _MOST_LOOKED_UP:
            head, unknown, rows = look_up(self._connection, mode, ids)
            if rows is not None:
                return rows
            if head.format == FORMAT and not EARLIER_SPELLINGS.exists(head):
                if unknown != list(map(respell, unknown)):
                    return self.rows(mode, list(map(respell, ids)))
                names = mode_names(head)
                name = names[find_mode(names, mode)]
                if unknown:
                    raise UnknownIdError.of(name, unknown)
        return _rows(self.view(), mode, ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return RedisSource, (self._connection,)

    def close(self) -> None:
        self._connection.close()


def _rows(view: View, mode: str | int, ids: list[str]) -> np.ndarray:
    number = find_mode(view.names, mode)
    if number == view.time_mode:
        timeline = Timeline.of(view)
        rows = timeline.find(timeline.read(ids))
    else:
        rows = view.find(number, ids)
    if (rows < 0).any():
        raise UnknownIdError.of(view.names[number], [ids[i] for i in np.flatnonzero(rows < 0)])
    return timeline.rows[rows] if number == view.time_mode else view.factor(number).rows(rows)
