"""Where snapshots come from: Redis, or a model file."""

from pathlib import Path

from msgspec.structs import replace

from tensortide.anomalies.reading import Anomaly
from tensortide.config.connections import RedisConfig
from tensortide.errors import InputError
from tensortide.query.held_parts import HeldWhole, usual_parts
from tensortide.query.open_events import OpenEvents, OpenLogFollower
from tensortide.state import State
from tensortide.store.connection import Connection
from tensortide.store.layout import Catalog
from tensortide.store.model_file import load_model
from tensortide.store.remote_reader import GuardedConnection
from tensortide.store.snapshots import FrozenModel, SnapshotMaker

_COPY_SECONDS = 10


class RedisOrigin:
    """A request waits up to `wait` seconds for what it reads from Redis."""

    def __init__(
        self, config: RedisConfig, name: str, wait: float, limits: HeldWhole | None = None
    ) -> None:
        config = replace(config, failover_wait=0)
        self._lookups = GuardedConnection(Connection(config, name, wait))
        copying = Connection(config, name, _COPY_SECONDS)
        self._maker, self._open_log = (
            SnapshotMaker(copying, self._lookups),
            OpenLogFollower(copying),
        )
        self._state = State()
        self._unoffered: FrozenModel | None = None
        self.open_events = OpenEvents()
        """Those that the latest version taken has not learnt."""
        self.open_alerts: list[Anomaly] = []
        self._limits = limits or HeldWhole()

    def take(self, parts: tuple[str, ...]) -> FrozenModel | None:
        """With `parts` beside the usual ones. None if nothing has changed."""
        self._open_log.fetch()
        if model := self._maker.take(lambda head: usual_parts(head, self._limits) + parts):
            self._state, self._unoffered = model.state, model
        self.open_events = self._open_log.settle(self._state)
        self.open_alerts = self._open_log.alerts
        model, self._unoffered = self._unoffered, None
        self._lookups.fault = None
        return model


class FileOrigin:
    """Reads the file again once it has been replaced."""

    def __init__(self, path: Path) -> None:
        self._path, self.open_events = path, OpenEvents()
        self.open_alerts: list[Anomaly] = []
        self._tried: tuple[int, ...] | None = None
        self._fault: Exception | None = None

    def take(self, parts: tuple[str, ...]) -> FrozenModel | None:
        try:
            found = self._path.stat()
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}") from None
        if (identity := (found.st_ino, found.st_mtime_ns, found.st_size)) == self._tried:
            if self._fault:
                raise self._fault.with_traceback(None)
            return None
        self._tried, self._fault = identity, None
        try:
            state = load_model(self._path)
        except Exception as error:
            self._fault = error
            raise
        return FrozenModel(state, Catalog.of(state))
