"""A model with the ids, windows and counters around it. `fit` and the aggregator both run one."""

from collections.abc import Callable, Container, Iterable
from contextlib import closing

import msgspec
import numpy as np

from tensortide.anomalies.event_scores import EventScorer
from tensortide.anomalies.scorer import Scorer
from tensortide.backends.interface import Backend
from tensortide.config.root import Config
from tensortide.core.id_spelling import respell
from tensortide.coverage import CoverageRecorder, last_listed, stop_listing
from tensortide.erasure.expiry import Expiry
from tensortide.erasure.parts import erase_from_parts, erase_mutes
from tensortide.erasure.result import Erasure
from tensortide.erasure.tombstones import ErasureRecord, Offsets, bury, bury_again
from tensortide.errors import InputError
from tensortide.ingest.events.batch import ByWindow
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.ingest.events.readings import MAX_READINGS, Readings
from tensortide.ingest.events.time_rows import TimeChange
from tensortide.model import StreamingCP
from tensortide.query.modes import Id, as_ids, find_mode
from tensortide.ranking.learner import RankingLearner
from tensortide.solvers.interface import Progress
from tensortide.state import State
from tensortide.state.compatibility import check_compatible, with_stored_rank
from tensortide.state.component_map import ComponentMap
from tensortide.state.id_rows import add_ids, search_ids, vacate
from tensortide.state.schema.anomalies import ANOMALY_SETTINGS
from tensortide.state.schema.events import (
    COUNTS,
    EVENTS,
    RETIRED_START,
    WINDOW_CLOCK,
    WINDOWS,
    Counts,
    mode_names,
)
from tensortide.state.schema.model import FORMER_RANKS, SETTINGS, TIME_POSITIONS
from tensortide.state.schema.pipeline import NEVER


class Stream:
    """Goes on from `state`, if it was made with the same settings, and takes it over.

    `learn` keeps the time rows of the last `retention` windows, or every one with `keep_all`.
    """

    def __init__(self, config: Config, state: State | None = None, keep_all: bool = False) -> None:
        if state is None:
            self.model = StreamingCP(**msgspec.to_builtins(config.settings))
            state = self.model.state
            state.ids = [[] for _ in config.events.modes]
            COUNTS.set(state, Counts())
        else:
            check_compatible(config, state)
            config = with_stored_rank(config, state)
            SETTINGS.set(state, config.settings)
            self.model = StreamingCP.from_state(state)
        EVENTS.set(state, config.events)
        WINDOWS.open(state, 1, np.int64)
        TIME_POSITIONS.open(state, 3, np.int64)
        self.scorer = Scorer(state, config.anomalies)
        self._ranking = RankingLearner(state, config.events.seen_modes, config.settings.seed)
        self._expiry = Expiry(state, config.events)
        self._config, self._keep_all = config, keep_all
        self._indexer: Indexer | None = None
        self._readings = Readings(state) if config.settings.merge == "latest" else None

    @property
    def state(self) -> State:
        return self.model.state

    @property
    def counts(self) -> dict[str, int]:
        """Events applied, how many of them were late, events rejected, and windows."""
        return msgspec.structs.asdict(COUNTS.get(self.state))

    def learn(
        self,
        events: ByWindow,
        advance: Callable[[int], None] = lambda _: None,
        scores: np.ndarray | None = None,
    ) -> None:
        """Index and apply each window, oldest first. `advance` is told of the events done.

        Each event's score, from before it is learnt, goes into `scores` at its source.
        """
        indexer = self._indexer or Indexer(self._config, self.state, self._keep_all)
        # If a window fails, the indexer is ahead of the state and must not be used again.
        self._indexer = None
        left, scorer = len(events), None if scores is None else EventScorer(self.state)
        with closing(CoverageRecorder(self.state, indexer.find)) as coverage:
            for start, part in events.by_window():
                window, left = indexer.index(part), left - len(part)
                if scorer and scores is not None and window.coords is not None:
                    found = scorer.score_window(start, window.coords, part.values, window.new_ids)
                    np.fmax.at(scores, part.sources, found)
                # The last of several windows may have been cut off.
                is_cut = not left and len(part) < len(events)
                self.apply(window._replace(unfinished=True) if is_cut else window)
                coverage.add(part)
                advance(len(part))
        self._indexer = indexer

    def apply(self, window: Window) -> Progress:
        """Learn the indexer's next window. If this raises, the state is as it was.

        The exception is a shard that fails after the solver is done. Give the state up then.
        """
        arrivals = self.scorer.observe(window)
        progress = self._fit(window)
        for mode, new in enumerate(window.new_ids):
            add_ids(self.state, mode, new)
        WINDOWS.get(self.state).append(np.array(window.new_starts, np.int64)[:, None])
        self._ranking.learn(
            window.entries, TIME_POSITIONS.get(self.state).read(window.entries.rows[-1])[:, 0]
        )
        counts = COUNTS.get(self.state)
        counts.events += window.events
        counts.late += window.late
        counts.windows += len(window.new_starts)
        COUNTS.set(self.state, counts)
        self.scorer.record(arrivals, progress.fit)
        self._retire(window.time_change)
        self._expire(window)
        return progress

    def erase(
        self, mode: str | int, ids: Id | Iterable[Id], topic_ends: Offsets | None = None
    ) -> Erasure:
        """Remove ids, and make the services leave out the events that the topics have of them.

        Those are the messages before `topic_ends`, or else the ones that are stamped before now.
        """
        state, names, given = self.state, mode_names(self.state), as_ids(ids)
        number = find_mode(names, mode)
        if number == len(names) - 1:
            raise InputError(f"{names[number]} is the time mode, which has windows, not ids")
        wanted = dict.fromkeys(filter(None, map(respell, given)))
        erased, last_copy = self._erase_ids(number, wanted)
        if wanted:
            bury(state, number, wanted, last_copy, topic_ends)
        return Erasure(
            names[number],
            [name for name in given if respell(name) in erased],
            [name for name in given if respell(name) not in erased],
        )

    def erase_again(self, records: list[ErasureRecord]) -> None:
        """Repeat erasures that came after this version, or were made in another model."""
        bury_again(self.state, records, lambda mode, ids: self._erase_ids(mode, ids)[1])

    def resize(self, rank: int) -> ComponentMap:
        """Go on with another rank, which then counts instead of the configuration's."""
        former = {*FORMER_RANKS.get(self.state, []), self.model.settings.rank}
        components = self.model.resize(rank)
        FORMER_RANKS.set(self.state, sorted(former - {self.model.settings.rank}))
        self._config = self._config.with_rank(self.model.settings.rank)
        self.scorer = Scorer(self.state, ANOMALY_SETTINGS.get(self.state))
        return components

    def count_rejected(self, events: int) -> None:
        counts = COUNTS.get(self.state)
        counts.rejected += events
        COUNTS.set(self.state, counts)

    def _fit(self, window: Window) -> Progress:
        """The solver needs the positions of the new time rows, so they are stored first."""
        change, positions = window.time_change, TIME_POSITIONS.get(self.state)
        entries, times = window.entries, window.times
        readings = self._readings if entries.nnz <= MAX_READINGS else None
        latest, fetched = entries, None
        if readings and times:
            fetched = entries.fetch(), times.fetch()
            latest = entries.beside(readings.latest(*fetched))
        with positions.restored_on_error():
            if change.positions:
                positions.append(np.array(change.positions))
            # However large a count of events is, no single event made it so.
            progress = self.model.fit_entries(latest, self._config.events.value is None)
        WINDOW_CLOCK.set(self.state, change.clock)
        if readings and fetched:
            readings.record(*fetched, positions.size)
        return progress

    def _expire(self, window: Window) -> None:
        self._expiry.note(window.entries)
        for mode, rows in self._expiry.take_silent().items():
            stop_listing(self.state, last_listed(self.state, mode, rows))
            self._erase_rows(mode, rows)

    def _erase_ids(self, mode: int, wanted: Container[str]) -> tuple[set[str], int]:
        """Those that the model had, and the time of their latest event that it listed."""
        state, found, last_copy = self.state, search_ids(self.state, mode, wanted), NEVER
        if len(rows := np.array(list(found), np.int64)):
            last_copy = last_listed(state, mode, rows)
            self._erase_rows(mode, rows)
        if erase_mutes(state, mode_names(state)[mode], wanted):
            self.scorer = Scorer(state, ANOMALY_SETTINGS.get(state))
        return set(found.values()), last_copy

    def _erase_rows(self, mode: int, rows: np.ndarray) -> None:
        self.model.erase(mode, rows)
        erase_from_parts(self.state, mode, rows)
        vacate(self.state, mode, rows)

    def _retire(self, change: TimeChange) -> None:
        windows = WINDOWS.get(self.state)
        if change.first > windows.first:
            RETIRED_START.set(self.state, change.retired)
            windows.drop_before(change.first)
            TIME_POSITIONS.get(self.state).drop_before(windows.first)
            self.model.retain(len(windows.data))
            if self._readings:
                self._readings.drop_before(windows.first)
            self.scorer.drop_before(windows.first)


def fit_events(
    config: Config,
    events: ByWindow,
    advance: Callable[[int], None] = lambda _: None,
    backend: Backend | None = None,
    scores: np.ndarray | None = None,
) -> Stream:
    """Learn events as the services would if none were late. `advance` is told of those done."""
    stream = Stream(config, keep_all=True)
    stream.model.backend = backend or stream.model.backend
    stream.learn(events, advance, scores)
    return stream
