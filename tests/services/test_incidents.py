"""A flood and an outage, from the events topic to the anomalies topic and to Alertmanager."""

import json
import shutil
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from tensortide.client import Client
from tensortide.state.schema.anomalies import COURSE
from tensortide_services.dev.process import Process, free_port

RULES = Path(__file__).parents[2] / "monitoring" / "alerts.yml"
ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")


def flows(seconds, flood_from):
    rng = np.random.default_rng(0)
    for t in range(seconds):
        yield from (
            {"user": f"u{u}", "item": int(i), "t": t} for u, i in rng.integers(8, size=(60, 2))
        )
        yield from [{"user": "mallory", "item": 3, "t": t}] * (300 * (t >= flood_from))


def published(deployment):
    found = (json.loads(message.value()) for message in deployment.read_topic("anomalies"))
    return [anomaly for anomaly in found if not anomaly["provisional"]]


def start_monitoring(folder, cleanup, target):
    """Returns Alertmanager's port."""
    port = free_port()
    routing = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    scraping = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(RULES)],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}]},
        "scrape_configs": [
            {"job_name": "any", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
        ],
    }
    for program, settings, own_port, options in (
        (ALERTMANAGER, routing, port, [f"--storage.path={folder}/a", "--cluster.listen-address="]),
        (
            "prometheus",
            scraping,
            free_port(),
            [f"--storage.tsdb.path={folder}/p", "--rules.alert.resend-delay=1s"],
        ),
    ):
        path = folder / f"{Path(program).name}.yml"
        path.write_text(json.dumps(settings))
        listen = f"--web.listen-address=127.0.0.1:{own_port}"
        command = [program, f"--config.file={path}", listen, *options]
        cleanup.enter_context(Process(command, path.with_suffix(".log")))
    return port


def anomaly_alerts(port):
    try:
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/api/v2/alerts"
        ) as answer:
            return [a for a in json.load(answer) if a["labels"]["alertname"] == "TensortideAnomaly"]
    except OSError:
        return []


@pytest.mark.skipif(not (ALERTMANAGER and shutil.which("prometheus")), reason="needs Alertmanager")
def test_a_flood_reaches_the_topic_and_alertmanager_and_can_be_accepted(
    deploy, cli, tmp_path, cleanup
):
    deployment = deploy(events={"window": "1", "seen": []}, anomalies={"ids_in_metrics": True})
    deployment.start_all(workers=1)
    port = start_monitoring(tmp_path, cleanup, deployment.running["aggregator"][0].port)
    events = list(flows(50, flood_from=40))
    before = [event for event in events if event["t"] < 44]
    deployment.send(before)
    deployment.wait(lambda: deployment.counts().windows >= 43)

    alerts = [anomaly for anomaly in published(deployment) if anomaly["score"] >= 4]
    assert [(alert["start"], alert["incident"]) for alert in alerts[:3]] == [
        (t, "40") for t in (40, 41, 42)
    ]
    for alert in alerts:
        strongest = alert["events"][0]
        assert (strongest["topic"], strongest["partition"]) == (f"{deployment.name}.events", 0)
        assert events[strongest["offset"]] == {"user": "mallory", "item": 3, "t": alert["start"]}
    # In the backlog, a later window may alert before the flood's first one has been scored.
    deployment.wait(lambda: [a["labels"]["since"] for a in anomaly_alerts(port)] == ["40"])
    (labels,) = [alert["labels"] for alert in anomaly_alerts(port)]
    assert (labels["since"], labels["kind"]) == ("40", "surge")
    assert "user=mallory" in labels["causes"]

    cli("accept", "--config", deployment.path)
    deployment.wait(lambda: COURSE.get(deployment.store.head()).accepted)
    deployment.send(events[len(before) :])
    deployment.wait(lambda: deployment.counts().windows >= 49)
    deployment.wait(lambda: not anomaly_alerts(port))
    assert max(anomaly["start"] for anomaly in published(deployment) if anomaly["score"] >= 4) <= 43


def test_an_outage_is_published_while_it_lasts_and_no_id_is_in_the_metrics(deploy):
    deployment = deploy(events={"window": "1s", "seen": []})
    deployment.start_all()
    events = list(flows(42, flood_from=40))
    deployment.send(events)
    deployment.wait_for_events(len(events))

    def ends():
        return {anomaly["end"] for anomaly in published(deployment) if anomaly["kind"] == "empty"}

    deployment.wait(lambda: len(ends()) >= 2)
    with Client(deployment.config.redis, deployment.name) as client:
        # The topic has it before Redis does.
        outage, flood = deployment.wait(lambda: len(found := client.incidents()) > 1 and found)
        assert (outage.kind, outage.open, outage.start) == ("empty", True, 42_000_000)
        assert flood.kind == "surge"
        scores = client.score(
            {"user": ["mallory"] * 300 + ["u1"], "item": [3] * 300 + [1], "t": [50] * 301}
        )
        assert scores[0] > 4 > scores[-1]
    (aggregator,) = deployment.running["aggregator"]
    assert aggregator.metric("incident_score", kind="empty") >= 4
    assert "mallory" not in str(aggregator.get("/metrics"))


def test_an_erased_id_leaves_the_labels_of_its_open_incident(deploy, cli):
    deployment = deploy(events={"window": "1", "seen": []}, anomalies={"ids_in_metrics": True})
    deployment.start_all()
    deployment.send(list(flows(44, flood_from=40)))
    deployment.wait(lambda: deployment.counts().windows >= 43)
    (aggregator,) = deployment.running["aggregator"]
    deployment.wait(lambda: "user=mallory" in str(aggregator.get("/metrics")))
    cli("erase", "user", "mallory", "--config", deployment.path)
    deployment.wait(lambda: "mallory" not in str(aggregator.get("/metrics")))
    assert aggregator.metric("incident_score", since="40") >= 4
