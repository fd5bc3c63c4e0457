"""Writes the Grafana dashboards, and the alerts in the form that the Prometheus Operator reads."""

import json
import textwrap
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode
from grafana_foundation_sdk.models.common import DataSourceRef as Source
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableRefresh

from tensortide_services.runtime.metrics import Metric

HERE = Path(__file__).parent
SOURCE = Source(type_val="prometheus", uid="${datasource}")


def series(metric, suffix=""):
    return f'{metric.exposed}{suffix}{{model="$model"}}'


def grouped(by):
    return f" by ({by}) " if by else ""


def gauge(metric, by=""):
    """A standby reports nothing or zeros, so the largest value is that of the active service."""
    return f"max{grouped(by)}({series(metric)})"


def rate(metric, by="", suffix=""):
    return f"sum{grouped(by)}(rate({series(metric, suffix)}[$__rate_interval]))"


def panel(builder, title, description, unit, queries):
    builder.title(title).description(description).unit(unit).datasource(SOURCE)
    for letter, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        query = prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(letter)
        builder.with_target(query)
    return builder


def number(title, description, unit, expression):
    builder = stat.Panel().span(6).height(4).color_mode(BigValueColorMode.NONE)
    builder.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel(builder, title, description, unit, {title: expression})


def graph(title, description, unit, queries):
    builder = timeseries.Panel().span(12).height(8).fill_opacity(8)
    builder.legend(common.VizLegendOptions().show_legend(True))
    return panel(builder, title, description, unit, queries)


STAGE_BUCKETS = rate(Metric.STAGE_SECONDS, "stage, le", "_bucket")

PIPELINE = [
    number(
        "Since the last commit",
        "Stays below one window while events flow.",
        "s",
        f"time() - {gauge(Metric.LAST_COMMIT_TIMESTAMP_SECONDS)}",
    ),
    number(
        "Newest window",
        "The start of the newest window in the model.",
        "dateTimeAsIso",
        f"1000 * {gauge(Metric.LAST_WINDOW_TIMESTAMP_SECONDS)}",
    ),
    number("Workers", "Workers that the aggregator hears from.", "none", gauge(Metric.WORKERS)),
    number(
        "Services not ready",
        "Running, but waiting for Kafka, Redis or another service.",
        "none",
        f"sum(1 - {series(Metric.READY)})",
    ),
    graph(
        "Throughput",
        "Events are applied when their window closes. Late ones correct a closed window.",
        "suffix: events/s",
        {
            "read": rate(Metric.EVENTS_READ_TOTAL),
            "applied": rate(Metric.EVENTS_APPLIED_TOTAL),
            "late": rate(Metric.EVENTS_LATE_TOTAL),
        },
    ),
    graph(
        "Lag",
        "What has not reached the model yet, by where it waits.",
        "short",
        {
            "messages not read": f"sum({series(Metric.LAG_MESSAGES)})",
            "events in open windows": gauge(Metric.OPEN_EVENTS),
            "windows not committed": gauge(Metric.WINDOWS_IN_FLIGHT),
        },
    ),
    graph(
        "Time per stage",
        "Seconds spent in each stage per second. Solving includes the workers' rounds.",
        "suffix: s/s",
        {"{{stage}}": rate(Metric.STAGE_SECONDS, "stage", "_sum")},
    ),
    graph(
        "Stage latency, 95th percentile",
        "How long one pass through a stage takes.",
        "s",
        {"{{stage}}": f"histogram_quantile(0.95, {STAGE_BUCKETS})"},
    ),
    graph(
        "Balance",
        "The largest share of a window over an even share. 1 is perfect.",
        "none",
        {"imbalance": gauge(Metric.PARTITION_IMBALANCE_RATIO)},
    ),
    graph(
        "Work per worker",
        "Zero while windows are small enough for the aggregator to compute them itself.",
        "suffix: entries/s",
        {"{{instance}}": rate(Metric.ENTRIES_COMPUTED_TOTAL, "instance")},
    ),
    graph(
        "Dead letters",
        "Rejected events, by fault and field.",
        "suffix: events/s",
        {"{{reason}} {{field}}": rate(Metric.DEAD_LETTERS_TOTAL, "reason, field")},
    ),
    graph(
        "Recoveries",
        "Each should be rare. None loses or repeats an event.",
        "suffix: /s",
        {
            "restarts from the commit": rate(Metric.RESTARTS_TOTAL),
            "epochs": rate(Metric.EPOCHS_TOTAL),
            "unreadable internal messages": rate(Metric.BAD_MESSAGES_TOTAL),
        },
    ),
]

MODEL = [
    number("Version", "Rises with each commit.", "none", gauge(Metric.MODEL_VERSION)),
    number("Fit", "Of the last window.", "percentunit", gauge(Metric.FIT_RATIO)),
    number("Sweeps", "Spent on the last window.", "none", gauge(Metric.SWEEPS)),
    number("Anomaly score", "Of the last window.", "short", gauge(Metric.ANOMALY_SCORE)),
    graph("Loss", Metric.LOSS.meaning, "short", {"loss": gauge(Metric.LOSS)}),
    graph("Fit", Metric.FIT_RATIO.meaning, "percentunit", {"fit": gauge(Metric.FIT_RATIO)}),
    graph(
        "Mode sizes",
        "Ids seen in each mode, and time rows.",
        "short",
        {"{{mode}}": gauge(Metric.MODE_SIZE, "mode")},
    ),
    graph(
        "Component weights",
        "`tensortide query components` names the ids in each.",
        "short",
        {"{{component}}": gauge(Metric.COMPONENT_WEIGHT, "component")},
    ),
    graph(
        "Anomaly score",
        "`tensortide query anomalies` names the ids behind a high score.",
        "short",
        {"score": gauge(Metric.ANOMALY_SCORE)},
    ).span(24),
    graph(
        "Incidents",
        "Each one's peak score while it was open. `tensortide query incidents` tells more.",
        "short",
        {
            "{{kind}} since {{since}} {{causes}}": gauge(
                Metric.INCIDENT_SCORE, "since, kind, causes"
            ),
            "open": gauge(Metric.OPEN_INCIDENTS),
        },
    ).span(24),
]

REQUEST_BUCKETS = rate(Metric.REQUEST_SECONDS, "route, le", "_bucket")

SERVER = [
    number("Servers", "With a snapshot.", "none", f"count({series(Metric.SNAPSHOT_VERSION)})"),
    number("Requests", "To all servers.", "reqps", rate(Metric.REQUESTS_TOTAL)),
    number(
        "Oldest version",
        "The version of the server that is furthest behind.",
        "none",
        f"min({series(Metric.SNAPSHOT_VERSION)})",
    ),
    number(
        "Snapshot age",
        "Since the oldest snapshot was known to be the latest. It grows while Redis is away.",
        "s",
        gauge(Metric.SNAPSHOT_AGE_SECONDS),
    ),
    graph(
        "Requests by route",
        "A batch counts once.",
        "reqps",
        {"{{route}}": rate(Metric.REQUESTS_TOTAL, "route")},
    ),
    graph(
        "Latency, 99th percentile",
        "Inside the server, with the wait for a turn.",
        "s",
        {"{{route}}": f"histogram_quantile(0.99, {REQUEST_BUCKETS})"},
    ),
    graph(
        "Outcomes",
        "By HTTP status. An answer without its history has status 200.",
        "reqps",
        {
            "{{status}}": rate(Metric.REQUESTS_TOTAL, "status"),
            "without history": rate(Metric.ANSWERS_WITHOUT_HISTORY_TOTAL),
        },
    ),
    graph(
        "Snapshot age",
        Metric.SNAPSHOT_AGE_SECONDS.meaning,
        "s",
        {"{{instance}}": series(Metric.SNAPSHOT_AGE_SECONDS)},
    ),
]


def dashboard_json(name, panels):
    board = (
        dashboard.Dashboard(f"tensortide: {name}")
        .uid(f"tensortide-{name}")
        .tags(["tensortide"])
        .refresh("10s")
        .time("now-30m", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("model")
            .datasource(SOURCE)
            .query(f"label_values({Metric.READY.exposed}, model)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        )
    )
    for identity, builder in enumerate(panels, 1):
        board.with_panel(builder.id(identity))
    return json.dumps(board.build(), cls=JSONEncoder, indent=1, sort_keys=True) + "\n"


def operator_rule():
    header = (
        "# Made from alerts.yml by generate.py.\n"
        "apiVersion: monitoring.coreos.com/v1\nkind: PrometheusRule\n"
        "metadata:\n  name: tensortide\nspec:\n"
    )
    return header + textwrap.indent((HERE / "alerts.yml").read_text(), "  ")


FILES = {
    HERE / "dashboards/pipeline.json": dashboard_json("pipeline", PIPELINE),
    HERE / "dashboards/model.json": dashboard_json("model", MODEL),
    HERE / "dashboards/server.json": dashboard_json("server", SERVER),
    HERE / "operator/rule.yaml": operator_rule(),
}

if __name__ == "__main__":
    for path, text in FILES.items():
        path.write_text(text)
