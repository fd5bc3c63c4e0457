"""What the aggregator makes known besides the model: its metrics and the anomalies topic."""

import time

import msgspec

from tensortide.anomalies.reading import anomalies_since
from tensortide.core.calendar import SECOND
from tensortide.query.components import component_weights
from tensortide.solvers.interface import Progress
from tensortide.state.schema.events import COUNTS, WINDOWS
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.pipeline import APPLIED_AT, Cursor
from tensortide.stream import Stream
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

# Weights take a pass over the whole model, so they get at most this share of the time.
_SHARE_FOR_WEIGHTS = 0.01


class Reporter:
    def __init__(self, service: Service, topic: Topic, stream: Stream) -> None:
        self._service, self._metrics = service, service.metrics
        self._topic, self._stream = topic, stream
        self._calendar = service.config.events.calendar()
        self._writer = Writer(service.config, service.tick)
        self._batches = BATCHES.get(stream.state)
        self._counts = COUNTS.get(stream.state)
        self._score = 0.0
        self.cursors: list[Cursor] = []
        self.lateness = 0
        """For how long a window stays open past its end, in the calendar's unit."""
        self._weighed_batches, self._weights_due = 0, 0.0

    def note_window(self, progress: Progress) -> None:
        state = self._stream.state
        APPLIED_AT.set(state, time.time())
        self._metrics(Metric.SWEEPS).set(len(progress.losses))
        self._metrics(Metric.LOSS).set(progress.losses[-1])
        self._metrics(Metric.FIT_RATIO).set(progress.fit)
        anomalies = anomalies_since(state, self._batches)
        self._batches = BATCHES.get(state)
        self._score = max((anomaly.score for anomaly in anomalies), default=self._score)
        for anomaly in anomalies:
            value = msgspec.json.encode(anomaly)
            self._writer.write(self._topic.name, 0, value, key=str(anomaly.window))

    def note_change(self) -> None:
        """Ids have been erased, or the rank has changed, so a component may be gone."""
        self._metrics.clear(Metric.COMPONENT_WEIGHT)
        self._weighed_batches, self._weights_due = 0, 0.0

    def before_commit(self) -> None:
        """Scores go out first: a crash may repeat one, but never loses one."""
        with self._service.expecting("a Kafka broker"):
            self._writer.flush()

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
        score = self._score
        if not self._calendar.counts_steps:
            newest = int(WINDOWS.get(state).data.max())
            self._metrics(Metric.LAST_WINDOW_TIMESTAMP_SECONDS).set(newest / SECOND)
            score = max(score, self._silence_after(newest))
        self._metrics(Metric.ANOMALY_SCORE).set(score)
        began = time.monotonic()
        if self._weighed_batches != BATCHES.get(state) and began >= self._weights_due:
            for component, weight in enumerate(component_weights(state)):
                self._metrics(Metric.COMPONENT_WEIGHT, component).set(weight)
            self._weighed_batches = BATCHES.get(state)
            self._weights_due = began + (time.monotonic() - began) / _SHARE_FOR_WEIGHTS

    def close(self) -> None:
        self._writer.close()

    def _silence_after(self, newest: int) -> float:
        """Event time is taken to have run on with the clock since the newest window came."""
        pipeline = self._service.config.pipeline
        waited = time.time() - APPLIED_AT.get(self._stream.state)
        overdue = waited - self.lateness / SECOND - pipeline.idle_timeout
        return self._stream.scorer.silence(self._calendar.end(newest) + int(overdue * SECOND))
