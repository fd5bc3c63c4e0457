"""The thread that keeps a snapshot of the latest version ready."""

import logging
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future
from http import HTTPStatus
from queue import Empty, SimpleQueue
from typing import NamedTuple

from tensortide.errors import TensortideError
from tensortide.query.first_rankings import awaits_first_window
from tensortide.query.open_events import OpenEvents
from tensortide.query.snapshot import SnapshotView
from tensortide.store.snapshots import FrozenModel
from tensortide_services.runtime.health import Health
from tensortide_services.runtime.metrics import Metric, Metrics
from tensortide_services.server.faults import RequestError
from tensortide_services.server.origins import FileOrigin, RedisOrigin

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# However fast commits come, refreshing takes no more than a fifth of a core.
_REST_PER_CPU_SECOND, _LONGEST_REST = 4, 5.0
_IDLE_SECONDS = 600
NO_WINDOW_YET = "the model has not learnt its first window, so it answers only top and top_each"


class CurrentSnapshot(NamedTuple):
    view: SnapshotView
    age: float
    is_stale: bool


class FirstSnapshot(NamedTuple):
    """Of a model that has not learnt its first window."""

    model: FrozenModel
    events: OpenEvents
    age: float
    is_stale: bool


class Refresher:
    """Parts that a kind of question has asked for stay held until it has been idle for long."""

    def __init__(self, origin: RedisOrigin | FileOrigin, metrics: Metrics, health: Health) -> None:
        self._origin, self._metrics, self._health = origin, metrics, health
        self._latest: tuple[SnapshotView, float] | None = None
        self._first: tuple[FrozenModel, OpenEvents, float] | None = None
        self._unprepared: FrozenModel | None = None
        self._fault: str | None = None
        self._orders: SimpleQueue[tuple[Hashable, tuple[str, ...], Future[None]] | None]
        self._orders = SimpleQueue()
        self._wanted: dict[Hashable, set[str]] = {}
        self._asked: dict[Hashable, float] = {}
        self._thread = threading.Thread(target=self._run, name="refresher", daemon=True)
        metrics(Metric.SNAPSHOT_AGE_SECONDS).set_function(self._age)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._orders.put(None)

    def current(self) -> CurrentSnapshot:
        if self._latest is None:
            raise self.unavailable()
        view, confirmed = self._latest
        return CurrentSnapshot(
            view, round(time.monotonic() - confirmed, 3), self._fault is not None
        )

    def first(self) -> FirstSnapshot | None:
        """What there is to answer from, if the model has not learnt its first window."""
        if (first := self._first) is None:
            return None
        age = round(time.monotonic() - first[2], 3)
        return FirstSnapshot(*first[:2], age, self._fault is not None)

    def unavailable(self) -> RequestError:
        reason = NO_WINDOW_YET if self._first else "the model is being loaded"
        return RequestError(HTTPStatus.SERVICE_UNAVAILABLE, self._fault or reason)

    def note_asked(self, kind: Hashable) -> None:
        if kind in self._asked:
            self._asked[kind] = time.monotonic()

    def refresh_soon(self, kind: Hashable, parts: tuple[str, ...]) -> Future[None]:
        """Done once a refresh with these parts too has been tried."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._orders.put((kind, parts, done))
        return done

    def refresh(self) -> None:
        now = time.monotonic()
        for kind in [kind for kind, asked in self._asked.items() if now - asked > _IDLE_SECONDS]:
            del self._wanted[kind]
        self._asked = {kind: self._asked[kind] for kind in self._wanted}
        parts = tuple(sorted(set().union(*self._wanted.values())))
        # One that could not be prepared is not offered again, and must not pass for the latest.
        self._unprepared = self._origin.take(parts) or self._unprepared
        view = self._latest[0] if self._latest else None
        if self._unprepared and self._is_served_first(self._unprepared):
            self._first, self._latest = (self._unprepared, self._origin.open_events, now), None
            self._health.started = True
            return
        if self._unprepared:
            view = SnapshotView(self._unprepared, view)
            view.prepare()
            self._unprepared = None
            self._metrics(Metric.STAGE_SECONDS, "refresh").observe(time.monotonic() - now)
            self._metrics(Metric.SNAPSHOT_VERSION).set(view.model.version or 0)
        assert view is not None
        view = view.session()
        view.open_events, view.open_alerts = self._origin.open_events, self._origin.open_alerts
        view.prepare_open_events()
        self._latest, self._first = (view, now), None
        self._health.started = True

    def _is_served_first(self, model: FrozenModel) -> bool:
        return isinstance(self._origin, RedisOrigin) and awaits_first_window(model.state)

    def _run(self) -> None:
        rest = 0.0
        while (waiting := self._take_orders(rest)) is not None:
            began, fault = time.thread_time(), None
            try:
                self.refresh()
            except TensortideError as error:
                fault = str(error)
            except Exception as error:
                fault = "the model could not be read; the server's log says why"
                if fault != self._fault:
                    log.error("refreshing failed", exc_info=error)
            if fault and not self._fault and self._latest:
                log.warning("cannot refresh: %s", fault)
            elif self._fault and not fault:
                log.info("refreshing again")
            self._fault = fault
            if fault and self._latest is None:
                self._health.wait_for("a model", fault)
            else:
                self._health.found("a model")
            self._health.note_turn()
            for done in waiting:
                done.set_result(None)
            busy = time.thread_time() - began
            rest = min(max(_POLL_SECONDS, _REST_PER_CPU_SECOND * busy), _LONGEST_REST)

    def _take_orders(self, seconds: float) -> list[Future[None]] | None:
        """Waits so long for the first. None means stop."""
        waiting: list[Future[None]] = []
        try:
            while order := self._orders.get(block=not waiting, timeout=seconds):
                kind, parts, done = order
                if parts:
                    self._wanted.setdefault(kind, set()).update(parts)
                    self._asked[kind] = time.monotonic()
                waiting.append(done)
        except Empty:
            return waiting
        return None

    def _age(self) -> float:
        return time.monotonic() - self._latest[1] if self._latest else float("nan")
