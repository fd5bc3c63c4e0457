"""Every metric of the services. `python -m` this module prints the tables of docs/metrics.md."""

from enum import Enum
from typing import Any, Literal, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

ServiceName = Literal["every service", "partitioner", "worker", "aggregator", "server"]

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class MetricDefinition(NamedTuple):
    service: ServiceName
    kind: type[Counter] | type[Gauge] | type[Histogram]
    meaning: str
    labels: tuple[str, ...] = ()


class Metric(MetricDefinition, Enum):
    """Each is exposed as `tensortide_` and its name in lower case, with a `model` label."""

    READY = "every service", Gauge, "1 unless the service is waiting for something that is down"
    RESTARTS_TOTAL = "every service", Counter, "Times that the service began again from its commit"
    SENT_BYTES_TOTAL = "every service", Counter, "Bytes of internal messages sent"
    RECEIVED_BYTES_TOTAL = "every service", Counter, "Bytes of internal messages received"
    BAD_MESSAGES_TOTAL = "every service", Counter, "Internal messages refused as unreadable"
    STAGE_SECONDS = (
        "every service",
        Histogram,
        "Time spent in a stage: decode, split, ship (partitioner); compute (worker); "
        "index, round, solve, commit (aggregator); show, for the open windows (partitioner and "
        "aggregator); refresh (server)",
        ("stage",),
    )
    DEAD_LETTERS_TOTAL = (
        "every service",
        Counter,
        "Events rejected, by kind of fault and the configured field that has it",
        ("reason", "field"),
    )

    SOURCE_PARTITIONS = "partitioner", Gauge, "Partitions of the source topics that it holds"
    EVENTS_READ_TOTAL = "partitioner", Counter, "Good events read, replayed ones included"
    EVENTS_FILTERED_TOTAL = (
        "partitioner",
        Counter,
        "Records left out by `where` or `start`, as repeats of a restored file, or by `erase`",
    )
    LAG_MESSAGES = "partitioner", Gauge, "Messages in its partitions that are not read yet"

    ASSIGNED_PARTITIONS = "worker", Gauge, "Partitions of the work topic that the worker holds"
    ENTRIES_COMPUTED_TOTAL = "worker", Counter, "Entries passed over, once for each request"

    WORKERS = "aggregator", Gauge, "Workers that hold a partition and were heard from lately"
    EPOCHS_TOTAL = "aggregator", Counter, "Times that the open windows were read from their start"
    OPEN_EVENTS = "aggregator", Gauge, "Events that have been read and are not learnt yet"
    WINDOWS_IN_FLIGHT = "aggregator", Gauge, "Windows closed and not committed yet"
    PARTITION_IMBALANCE_RATIO = (
        "aggregator",
        Gauge,
        "The largest share of the last window sent to workers, over an even share",
    )
    EVENTS_APPLIED_TOTAL = "aggregator", Counter, "Events committed by this process"
    EVENTS_LATE_TOTAL = "aggregator", Counter, "Those of them that corrected a closed window"
    WINDOWS_TOTAL = "aggregator", Counter, "New windows committed by this process"
    MODEL_VERSION = "aggregator", Gauge, "The version in Redis"
    LAST_COMMIT_TIMESTAMP_SECONDS = "aggregator", Gauge, "When the model last learnt a window"
    LAST_WINDOW_TIMESTAMP_SECONDS = "aggregator", Gauge, "The start of the model's newest window"
    SWEEPS = "aggregator", Gauge, "Sweeps spent on the last window"
    LOSS = "aggregator", Gauge, "The objective after the last window's last sweep"
    FIT_RATIO = "aggregator", Gauge, "How well the last window is explained; 1 is exactly"
    MODE_SIZE = "aggregator", Gauge, "Rows of a mode", ("mode",)
    COMPONENT_WEIGHT = "aggregator", Gauge, "The weight of a component", ("component",)
    ANOMALY_SCORE = (
        "aggregator",
        Gauge,
        "The last window's score or, if higher, that of the silence since",
    )
    PROVISIONAL_ANOMALY_SCORE = "aggregator", Gauge, "The highest alert of an open window, or 0"
    OPEN_INCIDENTS = "aggregator", Gauge, "Incidents that are open, an outage included"
    INCIDENT_SCORE = (
        "aggregator",
        Gauge,
        "The peak score of each open incident, by its first window, its kind and its causes",
        ("since", "kind", "causes"),
    )

    REQUESTS_TOTAL = "server", Counter, "Requests, by their HTTP status", ("route", "status")
    REQUEST_SECONDS = "server", Histogram, "Time from a request to its answer", ("route",)
    ANSWERS_WITHOUT_HISTORY_TOTAL = "server", Counter, "Answers for which Redis gave no history"
    SNAPSHOT_VERSION = "server", Gauge, "The version that answers come from"
    SNAPSHOT_AGE_SECONDS = "server", Gauge, "Time since that was last known to be the latest"

    @property
    def exposed(self) -> str:
        return f"tensortide_{self.name.lower()}"


class Metrics:
    """One service's metrics."""

    def __init__(self, service: ServiceName, model: str) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._model = model
        self._families = {
            metric: self._register(metric)
            for metric in Metric
            if metric.service in (service, "every service")
        }
        # A counter that first appears at 1 has no increase.
        for metric in self._families:
            if metric.kind is Counter and not metric.labels:
                self(metric)

    def __call__(self, metric: Metric, *labels: object) -> Any:
        """The counter, gauge or histogram with these label values."""
        return self._families[metric].labels(self._model, *labels)

    def remove(self, metric: Metric, *labels: object) -> None:
        self._families[metric].remove(self._model, *labels)

    def timing(self, stage: str) -> Any:
        """A context manager."""
        return self(Metric.STAGE_SECONDS, stage).time()

    def clear(self, metric: Metric) -> None:
        self._families[metric].clear()

    def clear_own_gauges(self) -> None:
        """For a process that has handed over its work, whose last readings would mislead."""
        for metric, family in self._families.items():
            if metric.kind is Gauge and metric.service != "every service":
                family.clear()

    def _register(self, metric: Metric) -> Counter | Gauge | Histogram:
        options: dict[str, Any] = {"buckets": _SECONDS} if metric.kind is Histogram else {}
        labels = ("model", *metric.labels)
        return metric.kind(
            metric.exposed, metric.meaning, labels, registry=self.registry, **options
        )


def documentation() -> str:
    lines = []
    for service in dict.fromkeys(metric.service for metric in Metric):
        lines += [f"## {service.capitalize()}", ""]
        lines += ["| Metric | Type | Labels | Meaning |", "|---|---|---|---|"]
        for metric in Metric:
            if metric.service == service:
                kind, labels = metric.kind.__name__.lower(), ", ".join(metric.labels)
                lines.append(f"| `{metric.exposed}` | {kind} | {labels} | {metric.meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(documentation(), end="")
