"""What the aggregator makes known besides the model: its metrics and the anomalies topic."""

import time

from tensortide.core.calendar import SECOND
from tensortide.ingest.events.indexer import Window
from tensortide.query.components import component_weights
from tensortide.solvers.interface import Progress
from tensortide.state.schema.events import COUNTS, newest_start
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.pipeline import APPLIED_AT, Cursor
from tensortide.stream import Stream
from tensortide_services.aggregator.anomaly_publisher import AnomalyPublisher
from tensortide_services.kafka.topics import Topic
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

# Weights take a pass over the whole model, so they get at most this share of the time.
_SHARE_FOR_WEIGHTS = 0.01


class Reporter:
    def __init__(self, service: Service, topic: Topic, stream: Stream) -> None:
        self._service, self._metrics = service, service.metrics
        self._stream, self._began = stream, time.time()
        self._calendar = service.config.events.calendar()
        self.anomalies = AnomalyPublisher(service, topic, stream.state)
        self._counts = COUNTS.get(stream.state)
        self.has_news = False
        """The state has changed since the last commit, though no window was learnt."""
        self.cursors: list[Cursor] = []
        self.lateness = 0
        """For how long a window stays open past its end, in the calendar's unit."""
        self._weighed_batches, self._weights_due = 0, 0.0

    def note_window(self, window: Window, progress: Progress) -> None:
        state = self._stream.state
        APPLIED_AT.set(state, time.time())
        self._metrics(Metric.SWEEPS).set(len(progress.losses))
        self._metrics(Metric.LOSS).set(progress.losses[-1])
        self._metrics(Metric.FIT_RATIO).set(progress.fit)
        self.anomalies.publish_window(window, self.cursors)

    def note_change(self) -> None:
        """Ids have been erased, or the rank has changed, so a component may be gone."""
        self._metrics.clear(Metric.COMPONENT_WEIGHT)
        self._weighed_batches, self._weights_due = 0, 0.0

    def before_commit(self) -> None:
        """Scores go out first: a crash may repeat one, but never loses one."""
        self.anomalies.flush()
        self.has_news = False

    def after_commit(self, version: int) -> None:
        metrics, state = self._metrics, self._stream.state
        counts = COUNTS.get(state)
        metrics(Metric.MODEL_VERSION).set(version)
        metrics(Metric.EVENTS_APPLIED_TOTAL).inc(counts.events - self._counts.events)
        metrics(Metric.EVENTS_LATE_TOTAL).inc(counts.late - self._counts.late)
        metrics(Metric.WINDOWS_TOTAL).inc(counts.windows - self._counts.windows)
        self._counts = counts
        if counts.windows:
            events = self._service.config.events
            for mode, size in zip(
                [*events.modes, events.time], self._stream.model.shape, strict=True
            ):
                metrics(Metric.MODE_SIZE, mode).set(size)
            if not APPLIED_AT.exists(state):
                APPLIED_AT.set(state, time.time())
            metrics(Metric.LAST_COMMIT_TIMESTAMP_SECONDS).set(APPLIED_AT.get(state))
            self.refresh()

    def refresh(self) -> None:
        """Update what changes as time passes."""
        state = self._stream.state
        if not self._counts.windows:
            return
        score = self.anomalies.score
        if not self._calendar.counts_steps:
            newest = newest_start(state)
            self._metrics(Metric.LAST_WINDOW_TIMESTAMP_SECONDS).set(newest / SECOND)
            score = max(score, self._silence_after(newest))
        self._metrics(Metric.ANOMALY_SCORE).set(score)
        self.has_news |= self.anomalies.publish_outage()
        self.anomalies.show_incidents()
        began = time.monotonic()
        if self._weighed_batches != BATCHES.get(state) and began >= self._weights_due:
            for component, weight in enumerate(component_weights(state)):
                self._metrics(Metric.COMPONENT_WEIGHT, component).set(weight)
            self._weighed_batches = BATCHES.get(state)
            self._weights_due = began + (time.monotonic() - began) / _SHARE_FOR_WEIGHTS

    def close(self) -> None:
        self.anomalies.close()

    def _silence_after(self, newest: int) -> float:
        """Event time is taken to have run on with the clock since the newest window came."""
        pipeline = self._service.config.pipeline
        if time.time() - self._began < pipeline.idle_timeout:
            # It may have been this process that was away, and not the events.
            return 0.0
        waited = time.time() - APPLIED_AT.get(self._stream.state)
        overdue = waited - self.lateness / SECOND - pipeline.idle_timeout
        return self._stream.scorer.silence(self._calendar.end(newest) + int(overdue * SECOND))
