"""A model with the ids, windows and counters around it. `fit` and the aggregator both run one."""

from collections.abc import Callable

import msgspec
import numpy as np

from tensortide.anomalies.scorer import Scorer
from tensortide.backends.interface import Backend
from tensortide.config.root import Config
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.model import StreamingCP
from tensortide.ranking.seen import SeenRecorder
from tensortide.solvers.interface import Progress
from tensortide.state import State
from tensortide.state.compatibility import check_compatible
from tensortide.state.schema.events import COUNTS, EVENTS, RETIRED_START, WINDOWS, Counts
from tensortide.state.schema.model import SETTINGS


class Stream:
    """Goes on from `state`, if it was made with the same settings, and takes it over.

    Keeps the newest `retention` time rows, or every one with `keep_all`.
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
        self.scorer = Scorer(state)
        self._seen = SeenRecorder(state, config.events.seen_modes)
        self._retention = None if keep_all else config.events.retention
        self._config, self._keep_all = config, keep_all
        self._indexer: Indexer | None = None

    @property
    def state(self) -> State:
        return self.model.state

    @property
    def counts(self) -> dict[str, int]:
        """Events applied, how many of them were late, events rejected, and windows."""
        return msgspec.structs.asdict(COUNTS.get(self.state))

    def learn(self, events: Events, advance: Callable[[int], None] = lambda _: None) -> None:
        """Index and apply each window, oldest first. `advance` is told of the events done."""
        indexer = self._indexer or Indexer(self._config, self.state, self._keep_all)
        # If a window fails, the indexer is ahead of the state and must not be used again.
        self._indexer = None
        for _, part in events.by_window():
            self.apply(indexer.index(part))
            advance(len(part))
        self._indexer = indexer

    def apply(self, window: Window) -> Progress:
        """Learn the indexer's next window. If this raises, the state is as it was."""
        observations = self.scorer.expect(window)
        progress = self.model.fit_entries(window.entries)
        for known, new in zip(self.state.ids, window.new_ids, strict=True):
            known.extend(new)
        WINDOWS.get(self.state).append(np.array(window.new_starts, np.int64)[:, None])
        self._seen.record(window.entries.rows, window.entries.cells)
        counts = COUNTS.get(self.state)
        counts.events += window.events
        counts.late += window.late
        counts.windows += len(window.new_starts)
        COUNTS.set(self.state, counts)
        self.scorer.record(observations, progress.fit)
        self._retire()
        return progress

    def count_rejected(self, events: int) -> None:
        counts = COUNTS.get(self.state)
        counts.rejected += events
        COUNTS.set(self.state, counts)

    def _retire(self) -> None:
        windows = WINDOWS.get(self.state)
        if self._retention and len(windows.data) > self._retention:
            newest = int(windows.data[: -self._retention].max())
            RETIRED_START.set(self.state, max(newest, RETIRED_START.get(self.state, newest)))
            windows.drop_before(windows.size - self._retention)
            self.model.retain(self._retention)
            self.scorer.drop_before(windows.first)


def fit_events(
    config: Config,
    events: Events,
    advance: Callable[[int], None] = lambda _: None,
    backend: Backend | None = None,
) -> Stream:
    """Learn events as the services would if none were late. `advance` is told of those done."""
    stream = Stream(config, keep_all=True)
    stream.model.backend = backend or stream.model.backend
    stream.learn(events, advance)
    return stream
