"""Questions to a model, by the user's own ids. Loads neither numba nor Kafka."""

import threading
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np

from tensortide.anomalies import reading
from tensortide.anomalies.incidents import Incident, find_incidents
from tensortide.config.connections import RedisConfig
from tensortide.core.selection import check_count
from tensortide.query import ranking
from tensortide.query.anomalies import SCORING_PARTS, as_filter, score_frame
from tensortide.query.components import Components, find_components
from tensortide.query.first_rankings import FirstRankings
from tensortide.query.histories import RANKING_PARTS
from tensortide.query.modes import Id, as_ids, find_mode
from tensortide.query.prediction import Prediction, predict
from tensortide.query.ranking import By, Ranking, Rankings, Vectors
from tensortide.query.similarity import similar
from tensortide.query.sources import LocalSource, RedisSource
from tensortide.query.status import Status
from tensortide.query.timeline import Timeline
from tensortide.state import State
from tensortide.state.id_rows import vacant_rows
from tensortide.store.connection import Connection
from tensortide.store.model_file import load_model


class Client:
    """Answers questions about a served or saved model, by your own ids.

    Each answer comes from one version, the latest. Keep one client for the life of your program,
    since it caches the factors. Threads may share it; they take turns. A mode is given by its name
    in the configuration, or by its number. [Queries](queries.md) explains the answers.

    Args:
        redis_url: The Redis server, [Sentinels or cluster](storage.md#sentinel-and-cluster) in
            which the services keep the model.
        name: The `name` in the model's configuration.

    Examples:
        The examples use the model of the [tutorial](tutorial.md). While it is served,
        `Client("redis://localhost:6379", "shop")` gives the same answers.

        >>> from tensortide import Client
        >>> client = Client.from_file("shop.npz")
        >>> client.status().modes
        ['customer', 'product', 'ordered']
    """

    def __init__(self, redis_url: str | RedisConfig, name: str) -> None:
        config = RedisConfig(redis_url) if isinstance(redis_url, str) else redis_url
        self._attach(RedisSource(Connection(config, name)))

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """A client for a saved model.

        Args:
            path: A file from `tensortide fit`, `tensortide export` or `StreamingCP.save`.
        """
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

    def __getstate__(self) -> Any:
        """For another process, which opens a connection of its own."""
        return self._source

    def __setstate__(self, state: Any) -> None:
        self._attach(state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection to Redis. The end of a `with` block does the same."""
        self._source.close()

    def status(self) -> Status:
        """The model's counts of events, its shape and its settings.

        Examples:
            >>> client.status().events
            6977
        """
        with self._lock:
            return self._source.status()

    def rows(self, mode: str | int, ids: Id | Iterable[Id]) -> np.ndarray:
        """The factor rows of some ids, in one round trip to Redis.

        Args:
            mode: The mode that the ids belong to.
            ids: One id, or several.

        Returns:
            An array of shape (ids, rank).

        Raises:
            UnknownIdError: The model has not seen one of the ids.

        Examples:
            >>> client.rows("product", ["pan", "boots"]).shape
            (2, 3)
        """
        with self._lock:
            return self._source.rows(mode, as_ids(ids))

    def factor(self, mode: str | int) -> tuple[list[str], np.ndarray]:
        """A whole factor matrix.

        Args:
            mode: The mode to read. For time, the ids are the retained windows, oldest first.

        Returns:
            Every id of the mode, and an array (ids, rank) of their rows.

        Examples:
            >>> days, rows = client.factor("ordered")
            >>> days[0], rows.shape
            ('2024-01-01', (56, 3))
        """
        with self._lock:
            view = self._source.view()
            number = find_mode(view.names, mode)
            if number == view.time_mode:
                timeline = Timeline.of(view)
                return timeline.labels(), timeline.rows.copy()
            factor = view.factor(number)
            vacant = vacant_rows(view.state, number)
            rows = np.delete(np.arange(factor.table.size), vacant)
            return view.ids(number, rows), factor.rows(rows) if len(vacant) else factor.dense()

    def predict(self, cells: Mapping[Any, Any], interval: float | None = None) -> Prediction:
        """The expected values of some cells.

        Args:
            cells: For each mode, one id or a column of them. Unless a time is given, it is the
                window after the latest one learnt. Any other mode that is left out is summed over
                for counts and amounts, and averaged otherwise.
            interval: A share such as 0.9. The result then has `low` and `high`, between which
                about that share of the real values should fall.

        Examples:
            >>> days = ["2024-03-01", "2024-03-02"]
            >>> client.predict({"customer": "hiker7", "product": "boots", "ordered": days}).values
            array([0.020, 0.178])
        """
        with self._lock:
            return predict(self._source.view(), cells, interval)

    def top(
        self,
        mode: str | int,
        given: Mapping[Any, Any] | None = None,
        k: int = 10,
        *,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
        exclude_seen: bool | str = False,
        seen_with: Mapping[Any, Any] | None = None,
        recent: Iterable[Id] = (),
        by: By = "blend",
    ) -> Ranking:
        """The ids of one mode that are most likely to occur next with the given ids.

        Args:
            mode: The mode to rank.
            given: One id for any of the other modes, as in `predict`.
            k: The most ids to list.
            allow: If given, only these ids are listed.
            deny: Ids to leave out.
            exclude_seen: Leave out the ids that have occurred with the given id. If several are
                given, name the mode of the one that is meant.
            seen_with: Count as seen only the events with these ids of a third mode, such as
                `{"type": "purchase"}`.
            recent: Ids of `mode` that the given id has just had, unknown to the services.
            by: `"predict"` orders by the predicted value.

        Examples:
            >>> sorted(client.top("product", {"customer": "hiker7"}, k=5).ids)
            ['boots', 'compass', 'flask', 'map', 'tent']
            >>> client.top("product", {"customer": "hiker7"}, k=2, exclude_seen=True).ids
            ['map', 'flask']
        """
        options = ranking.Options(k, allow, deny, exclude_seen, seen_with or {}, by)
        with self._lock:
            view = self._source.ranked(options.parts)
            if isinstance(view, FirstRankings):
                return view.top(mode, given or {}, options, recent)
            return ranking.top(view, mode, given or {}, options, recent)

    def top_each(
        self,
        mode: str | int,
        for_each: str | int,
        ids: Iterable[Id] | None = None,
        k: int = 10,
        *,
        given: Mapping[Any, Any] | None = None,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
        exclude_seen: bool = False,
        seen_with: Mapping[Any, Any] | None = None,
        by: By = "blend",
    ) -> Rankings:
        """`top` for many ids at once, which is many times faster than asking for each.

        Args:
            mode: The mode to rank.
            for_each: The mode of the ids that each get a ranking.
            ids: Those ids. None stands for all that the model has.
            k: The most ids to list for each.
            given: One id for any further modes, the same for all.
            allow: As in `top`.
            deny: As in `top`.
            exclude_seen: Leave out what each of the ids has occurred with.
            seen_with: As in `top`.
            by: As in `top`.

        Examples:
            >>> rankings = client.top_each("product", "customer", ["hiker7", "cook3"], k=2)
            >>> rankings.given, rankings.ids.shape
            (['hiker7', 'cook3'], (2, 2))
        """
        options = ranking.Options(k, allow, deny, exclude_seen, seen_with or {}, by)
        with self._lock:
            view = self._source.ranked(options.parts)
            if isinstance(view, FirstRankings):
                return view.top_each(mode, for_each, ids, given or {}, options)
            return ranking.top_each(view, mode, for_each, ids, given or {}, options)

    def vectors(
        self, mode: str | int, for_each: str | int, ids: Iterable[Id] | None = None
    ) -> Vectors:
        """Vectors for an inner-product index, whose products are the scores of `top`.

        They score an item as if it were new to the user, so filter out what the user has had.

        Args:
            mode: The mode to rank, whose vectors go into the index.
            for_each: The mode of the ids that ask it.
            ids: Those ids. None stands for all that the model has.

        Examples:
            >>> found = client.vectors("product", "customer", ["hiker7"])
            >>> (found.queries @ found.vectors.T).shape == (1, len(found.ids))
            True
        """
        with self._lock:
            view = self._source.ranked(RANKING_PARTS)
            if isinstance(view, FirstRankings):
                view = self._source.view()
            return ranking.vectors(view, mode, for_each, ids)

    def similar(
        self,
        mode: str | int,
        id: Id,
        k: int = 10,
        *,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
        by: By = "blend",
    ) -> Ranking:
        """The ids that occur with the same ids as one does, such as items with the same buyers.

        Args:
            mode: The mode that the id belongs to.
            id: The id to compare the others with.
            k: The most ids to list.
            allow: If given, only these ids are listed.
            deny: Ids to leave out.
            by: `"predict"` compares the ids' predictions.

        Raises:
            UnknownIdError: The model has not seen `id`.

        Examples:
            >>> sorted(client.similar("product", "tent", k=4).ids)
            ['boots', 'compass', 'flask', 'map']
        """
        with self._lock:
            view = self._source.view(RANKING_PARTS if by == "blend" else ())
            return similar(view, mode, id, k, allow, deny, by)

    def components(self, k: int = 10) -> Components:
        """Every component, with its weight, its leading ids and its course in time.

        Args:
            k: The number of leading ids to list in each mode.

        Examples:
            >>> heaviest = client.components(k=2).components[0]
            >>> [product for product, share in heaviest.top["product"]]
            ['pan', 'knife']
        """
        with self._lock:
            return find_components(self._source.view(), k)

    def anomalies(
        self,
        k: int = 10,
        min_score: float = 0.0,
        *,
        since: Any = None,
        until: Any = None,
        ids: Mapping[Any, Any] | None = None,
    ) -> list[reading.Anomaly]:
        """The most unusual retained windows, with the ids and cells that explain them.

        Args:
            k: The most windows to list, highest score first.
            min_score: Leave out windows that score less. A score of 4 deserves an alert.
            since: Leave out windows before the one that holds this time.
            until: Leave out windows after the one that holds this time.
            ids: For some modes, one id or several, of which the causes must name one.

        Examples:
            >>> (worst,) = client.anomalies(k=1)
            >>> worst.window, worst.kind, worst.ids[0].id
            ('2024-02-14', 'surge', 'poems')
        """
        check_count(k)
        with self._lock:
            view = self._source.alerted(reading.PARTS)
            wanted = as_filter(view, since, until, ids)
            return reading.top_anomalies(view.state, k, min_score, wanted, view.open_alerts)

    def incidents(
        self,
        k: int = 100,
        *,
        since: Any = None,
        until: Any = None,
        ids: Mapping[Any, Any] | None = None,
        only_open: bool = False,
    ) -> list[Incident]:
        """Adjacent alerts with the same causes, each run of them as one, latest first.

        Args:
            k: The most incidents to list.
            since: Leave out those that ended before the window that holds this time.
            until: Leave out those that began after the window that holds this time.
            ids: For some modes, one id or several, of which the causes must name one.
            only_open: Leave out those that have ended.

        Examples:
            >>> (incident,) = client.incidents(ids={"product": "poems"})
            >>> incident.first_window, incident.alerts, incident.open
            ('2024-02-14', 1, False)
        """
        check_count(k)
        with self._lock:
            view = self._source.alerted(reading.PARTS)
            wanted = as_filter(view, since, until, ids)
            return find_incidents(view.state, k, wanted, only_open, view.open_alerts)

    def score(self, frame: Any) -> np.ndarray:
        """How unusual each event of a frame is, on the scale of `anomalies`. Nothing is learnt.

        The events of each window are scored together, against what is usual now. The first call
        loads numba.

        Args:
            frame: A pandas, polars or Arrow frame with the columns of the model's events.

        Returns:
            A score for each row, in their order. It is NaN for a row that holds no event.

        Examples:
            >>> products = ["boots"] + ["pan"] * 60
            >>> orders = {"customer": ["hiker7"] * 61, "product": products}
            >>> scores = client.score(orders | {"ordered": ["2024-02-26"] * 61})
            >>> bool(scores[-1] > 4)
            True
        """
        with self._lock:
            return score_frame(self._source.view(SCORING_PARTS), frame)
