"""A model with the ids, windows and counters around it. `fit` and the aggregator both run one."""

from collections.abc import Callable
from typing import Any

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


class Stream:
    """Goes on from `state`, if it was made with the same settings, and takes it over.

    Keeps the newest `retention` time rows, or every one with `keep_all`.
    """

    def __init__(self, config: Config, state: State | None = None, keep_all: bool = False) -> None:
        if state is None:
            self.model = StreamingCP(**msgspec.to_builtins(config.settings))
            state = self.model.state
            state.ids = [[] for _ in config.events.modes]
            state.meta["counts"] = {"events": 0, "rejected": 0, "late": 0, "windows": 0}
        else:
            check_compatible(config, state.meta)
            state.meta["settings"] = msgspec.to_builtins(config.settings)
            self.model = StreamingCP.from_state(state)
        state.meta["events"] = msgspec.to_builtins(config.events)
        state.table("windows", 1, np.int64)
        self.scorer = Scorer(state)
        self._seen = SeenRecorder(state, config.events.seen_modes)
        self._retention = None if keep_all else config.events.retention

    @property
    def state(self) -> State:
        return self.model.state

    @property
    def counts(self) -> dict[str, Any]:
        """Events applied, how many of them were late, events rejected, and windows."""
        return self.state.meta["counts"]

    def apply(self, window: Window) -> Progress:
        """Learn the indexer's next window. If this raises, the state is as it was."""
        sightings = self.scorer.expect(window)
        progress = self.model.fit_entries(window.entries)
        for known, new in zip(self.state.ids, window.new_ids, strict=True):
            known.extend(new)
        self.state.tables["windows"].append(np.array(window.new_starts, np.int64)[:, None])
        self._seen.record(window.entries.rows, window.entries.cells)
        self.counts["events"] += window.events
        self.counts["late"] += window.late
        self.counts["windows"] += len(window.new_starts)
        self.scorer.record(sightings, progress.fit)
        self._retire()
        return progress

    def count_rejected(self, events: int) -> None:
        self.counts["rejected"] += events

    def _retire(self) -> None:
        windows, meta = self.state.tables["windows"], self.state.meta
        if self._retention and len(windows.data) > self._retention:
            newest = int(windows.data[: -self._retention].max())
            meta["retired_start"] = max(newest, meta.get("retired_start", newest))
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
    indexer, stream = Indexer(config, keep_all=True), Stream(config, keep_all=True)
    stream.model.backend = backend or stream.model.backend
    for _, part in events.by_window():
        stream.apply(indexer.index(part))
        advance(len(part))
    return stream
