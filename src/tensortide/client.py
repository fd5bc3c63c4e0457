"""Questions to a model, by the user's own ids. Loads neither numba nor Kafka."""

import threading
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np

from tensortide.anomalies import reading
from tensortide.config.connections import RedisConfig
from tensortide.core.selection import check_count
from tensortide.query import ranking
from tensortide.query.components import Components, find_components
from tensortide.query.modes import Id, as_ids, find_mode
from tensortide.query.prediction import Prediction, predict
from tensortide.query.ranking import Ranking
from tensortide.query.sources import LocalSource, RedisSource
from tensortide.query.status import Status
from tensortide.query.timeline import Timeline
from tensortide.state import State
from tensortide.state.schema.ranking import SEEN
from tensortide.store.connection import Connection
from tensortide.store.model_file import load_model


class Client:
    """Reads the model `name` that the services keep in Redis, or a saved one.

    Each answer comes from one version, the latest. Modes go by the names in [events]. Threads may
    share a client; they take turns.
    """

    def __init__(self, redis_url: str | RedisConfig, name: str) -> None:
        config = RedisConfig(redis_url) if isinstance(redis_url, str) else redis_url
        self._attach(RedisSource(Connection(config, name)))

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        return cls.from_state(load_model(path))

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The state must not change while the client is in use."""
        client = cls.__new__(cls)
        client._attach(LocalSource(state))
        return client

    def _attach(self, source: LocalSource | RedisSource) -> None:
        self._source = source
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._source.close()

    def status(self) -> Status:
        with self._lock:
            return self._source.status()

    def rows(self, mode: str | int, ids: Id | Iterable[Id]) -> np.ndarray:
        """Factor rows (ids, rank), in one round trip. Raises UnknownIdError."""
        with self._lock:
            return self._source.rows(mode, as_ids(ids))

    def factor(self, mode: str | int) -> tuple[list[str], np.ndarray]:
        """Every id of a mode and its row. For time, the retained windows, oldest first."""
        with self._lock:
            view = self._source.view()
            number = find_mode(view.names, mode)
            if number == view.time_mode:
                timeline = Timeline.of(view)
                return timeline.labels(), timeline.rows.copy()
            rows = view.factor(number).dense()
            return view.ids(number, np.arange(len(rows))), rows

    def predict(self, cells: Mapping[Any, Any]) -> Prediction:
        """Expected values. `cells` has, by mode, one id or a column of them.

        Time is now, the window after the latest one learnt, unless it is given. Any other mode that
        is left out is summed over for counts and amounts, and averaged otherwise.
        """
        with self._lock:
            return predict(self._source.view(), cells)

    def top(
        self,
        mode: str | int,
        given: Mapping[Any, Any] | None = None,
        k: int = 10,
        *,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
        exclude_seen: bool | str = False,
    ) -> Ranking:
        """The ids of `mode` with the highest predictions, given others as in `predict`.

        `exclude_seen` leaves out those that have occurred with the given id. If several are given,
        name the mode of the one that is meant. If only one is given and events have no values, the
        rest are ranked by what ids with a similar history have lately met for the first time.
        """
        with self._lock:
            view = self._source.view((SEEN.part,) if exclude_seen else ())
            return ranking.top(view, mode, given or {}, k, allow, deny, exclude_seen)

    def similar(
        self,
        mode: str | int,
        id: Id,
        k: int = 10,
        *,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
    ) -> Ranking:
        """The ids whose predictions are most like those of `id`. Raises UnknownIdError."""
        with self._lock:
            return ranking.similar(self._source.view(), mode, id, k, allow, deny)

    def components(self, k: int = 10) -> Components:
        """Every component, with its k leading ids in each mode."""
        with self._lock:
            return find_components(self._source.view(), k)

    def anomalies(self, k: int = 10, min_score: float = 0.0) -> list[reading.Anomaly]:
        """The most unusual retained windows, with the ids and cells that explain them."""
        check_count(k)
        with self._lock:
            view = self._source.view(reading.PARTS)
            return reading.top_anomalies(view.state, k, min_score)
