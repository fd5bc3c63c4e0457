"""Scores on the anomalies topic, and open incidents as metrics."""

import msgspec

from tensortide.anomalies.incidents import Incident, find_incidents
from tensortide.anomalies.layout import ALERT_SCORE
from tensortide.anomalies.reading import Anomaly, anomalies_since, outage
from tensortide.anomalies.strongest_events import strongest_events
from tensortide.ingest.events.indexer import Window
from tensortide.state import State
from tensortide.state.schema.anomalies import LULL_PASSED
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.pipeline import Cursor
from tensortide_services.kafka.topics import Topic
from tensortide_services.kafka.writer import Writer
from tensortide_services.protocol.checkpoint import place_of
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Service

# A label names so many causes, each in at most so many characters.
_CAUSES, _LENGTH = 3, 100


class AnomalyPublisher:
    def __init__(self, service: Service, topic: Topic, state: State) -> None:
        self._service, self._topic, self._state = service, topic, state
        self._writer = Writer(service.config, service.tick)
        self._batches = BATCHES.get(state)
        self._outage: Anomaly | None = None
        self._labels: dict[tuple[str, bool], tuple[str, str, str]] = {}
        self._is_stale, self._lull_passed = True, False
        self._provisional: list[Anomaly] = []
        self._published: dict[int, float] = {}
        self.score = 0.0
        """The highest of the last batch that had any."""

    def publish_window(self, window: Window, cursors: list[Cursor]) -> None:
        """Call it straight after the window is learnt, while its events are still held."""
        anomalies = anomalies_since(self._state, self._batches)
        self._batches, self._is_stale = BATCHES.get(self._state), True
        self.score = max((anomaly.score for anomaly in anomalies), default=self.score)
        for anomaly in anomalies:
            events = []
            if anomaly.score >= ALERT_SCORE:
                for ids, score, source in strongest_events(self._state, window, anomaly.start):
                    place = zip(
                        ("topic", "partition", "offset"), place_of(cursors, source), strict=True
                    )
                    events.append({"ids": ids, "score": score, **dict(place)})
            self._write(anomaly, events)

    def publish_outage(self) -> bool:
        """Once for each further empty window. Returns whether there was news, to be committed.

        An incident that the silence has closed is news too.
        """
        found = next(outage(self._state), None)
        had_passed, self._lull_passed = self._lull_passed, LULL_PASSED.exists(self._state)
        if found is None or found == self._outage:
            has_closed = self._lull_passed and not had_passed
            self._is_stale |= has_closed
            return has_closed
        self._outage, self._is_stale = found, True
        self._write(found, [])
        return True

    def publish_provisional(self, alerts: list[Anomaly]) -> None:
        """All that the open windows have now. Each goes out again when its score has doubled."""
        before, self._published = self._published, {}
        for alert in alerts:
            self._published[alert.start] = before.get(alert.start, 0)
            if alert.score >= 2 * self._published[alert.start]:
                self._published[alert.start] = alert.score
                self._write(alert, [])
        self._provisional, self._is_stale = alerts, True
        score = max((alert.score for alert in alerts), default=0)
        self._service.metrics(Metric.PROVISIONAL_ANOMALY_SCORE).set(score)
        self.show_incidents()

    def show_incidents(self) -> None:
        """An incident keeps the labels that it began with, so that it stays one alert."""
        if not self._is_stale:
            return
        metrics, before = self._service.metrics, self._labels
        self._labels, self._is_stale = {}, False
        for incident in find_incidents(self._state, only_open=True, provisional=self._provisional):
            key = incident.first_window, incident.kind == "empty"
            self._labels[key] = labels = before.pop(key, None) or self._labels_of(incident)
            metrics(Metric.INCIDENT_SCORE, *labels).set(incident.score)
        for labels in before.values():
            metrics.remove(Metric.INCIDENT_SCORE, *labels)
        metrics(Metric.OPEN_INCIDENTS).set(len(self._labels))

    def note_erasure(self) -> None:
        """Incidents get their labels anew, and the open windows are about to be read again."""
        self._service.metrics.clear(Metric.INCIDENT_SCORE)
        self._labels, self._provisional, self._is_stale = {}, [], True
        self.show_incidents()

    def flush(self) -> None:
        with self._service.expecting("a Kafka broker"):
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, anomaly: Anomaly, events: list[dict[str, object]]) -> None:
        value = msgspec.json.encode(msgspec.structs.asdict(anomaly) | {"events": events})
        self._writer.write(self._topic.name, 0, value, key=str(anomaly.window))

    def _labels_of(self, incident: Incident) -> tuple[str, str, str]:
        """Ids may be personal data, and metrics are often open to all."""
        with_ids = self._service.config.anomalies.ids_in_metrics
        causes = (
            f"{cause.mode}={cause.id[:_LENGTH]}" if with_ids else cause.mode
            for cause in incident.ids[:_CAUSES]
        )
        return incident.first_window, incident.kind, ", ".join(dict.fromkeys(causes))
