"""A model with the ids, windows and counters around it. `fit` and the aggregator both run one."""

from collections.abc import Callable
from contextlib import closing

import msgspec
import numpy as np
from msgspec.structs import replace

from tensortide.anomalies.event_scores import EventScorer
from tensortide.anomalies.scorer import Scorer
from tensortide.backends.interface import Backend
from tensortide.config.root import Config
from tensortide.coverage import CoverageRecorder
from tensortide.ingest.events.batch import ByWindow
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.ingest.events.readings import MAX_READINGS, Readings
from tensortide.ingest.events.time_rows import TimeRows
from tensortide.model import StreamingCP
from tensortide.ranking.learner import RankingLearner
from tensortide.solvers.interface import Progress
from tensortide.state import State
from tensortide.state.compatibility import check_compatible
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.events import (
    COUNTS,
    EVENTS,
    RETIRED_START,
    WINDOW_CLOCK,
    WINDOWS,
    Counts,
)
from tensortide.state.schema.model import SETTINGS, TIME_POSITIONS


class Stream:
    """Goes on from `state`, if it was made with the same settings, and takes it over.

    Keeps the time rows of the last `retention` windows, or every one with `keep_all`.
    """

    def __init__(self, config: Config, state: State | None = None, keep_all: bool = False) -> None:
        if state is None:
            self.model = StreamingCP(**msgspec.to_builtins(config.settings))
            state = self.model.state
            state.ids = [[] for _ in config.events.modes]
            COUNTS.set(state, Counts())
        else:
            check_compatible(config, state)
            SETTINGS.set(state, config.settings)
            self.model = StreamingCP.from_state(state)
        EVENTS.set(state, config.events)
        WINDOWS.open(state, 1, np.int64)
        TIME_POSITIONS.open(state, 3, np.int64)
        self.scorer = Scorer(state, config.anomalies)
        self._ranking = RankingLearner(state, config.events.seen_modes, config.settings.seed)
        self._config, self._keep_all = config, keep_all
        self._indexer: Indexer | None = None
        self._time_rows = TimeRows(self._config, self.state, self._keep_all)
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
        left, scorer = len(events), EventScorer(self.state)
        with closing(CoverageRecorder(self.state)) as coverage:
            for start, part in events.by_window():
                window, left = indexer.index(part), left - len(part)
                if scores is not None and window.coords is not None:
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
        for known, new in zip(self.state.ids, window.new_ids, strict=True):
            known.extend(new)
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
        self._retire()
        return progress

    def erase_rows(self, mode: int, rows: np.ndarray) -> None:
        """Erase rows from the model and from the readings that it is fed by."""
        self.model.erase(mode, rows)
        if self._readings and self.model.order:
            self._readings.erase(mode, rows)

    def resize(self, rank: int) -> ComponentMap:
        """Go on with another rank, which a configuration has to give from then on."""
        components = self.model.resize(rank)
        self._config = replace(self._config, model=self._config.model | {"rank": rank})
        self.scorer = Scorer(self.state)
        return components

    def count_rejected(self, events: int) -> None:
        counts = COUNTS.get(self.state)
        counts.rejected += events
        COUNTS.set(self.state, counts)

    def _fit(self, window: Window) -> Progress:
        """The solver needs the positions of the new time rows, so they are stored first."""
        time_rows, positions = self._time_rows, TIME_POSITIONS.get(self.state)
        entries, times = window.entries, window.times
        readings = self._readings if entries.nnz <= MAX_READINGS else None
        latest = entries
        if readings and times:
            latest = entries.beside(readings.latest(entries.fetch(), times.fetch()))
        try:
            with positions.restored_on_error():
                if time_rows.add(window.new_starts, window.events):
                    positions.append(np.array(time_rows.added))
                # However large a count of events is, no single event made it so.
                progress = self.model.fit_entries(latest, self._config.events.value is None)
        except BaseException:
            self._time_rows = TimeRows(self._config, self.state, self._keep_all)
            raise
        WINDOW_CLOCK.set(self.state, time_rows.clock)
        if readings and times:
            readings.record(entries.fetch(), times.fetch(), positions.size)
        return progress

    def _retire(self) -> None:
        time_rows, windows = self._time_rows, WINDOWS.get(self.state)
        time_rows.retire()
        if time_rows.first > windows.first:
            RETIRED_START.set(self.state, time_rows.retired)
            windows.drop_before(time_rows.first)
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
