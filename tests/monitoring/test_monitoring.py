import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest
from confluent_kafka import Producer

from tensortide_services.demo.flights import CONFIG, FLIGHTS
from tensortide_services.dev.pipeline import local_pipeline
from tensortide_services.dev.process import Process, free_port, wait_until
from tensortide_services.runtime.metrics import Metric

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "monitoring"
ALERTS = (MONITORING / "alerts.yml").read_text()

needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")


def get(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as answer:
        return answer.read()


def panel_queries():
    for path in sorted(MONITORING.glob("dashboards/*.json")):
        for panel in json.loads(path.read_text())["panels"]:
            for target in panel["targets"]:
                yield target["expr"].replace("$model", "flights").replace("$__rate_interval", "5m")


def start_prometheus(folder, port, target_ports):
    targets = [f"127.0.0.1:{target}" for target in target_ports]
    job = {"job_name": "any", "scrape_interval": "250ms", "static_configs": [{"targets": targets}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    return Process(command, folder / "prometheus.log")


def metrics_port(service):
    found = wait_until(lambda: re.search(r'"port": (\d+)', service.output), running=[service])
    return int(found[1])


def has_data(port, query):
    answer = json.loads(get(port, f"/api/v1/query?{urlencode({'query': query})}"))
    return any(sample["value"][1] != "NaN" for sample in answer["data"]["result"])


@needs_prometheus
def test_every_panel_and_alert_finds_data_in_a_real_prometheus(tmp_path, cleanup, launch):
    pipeline, port = cleanup.enter_context(local_pipeline(CONFIG)), free_port()
    settings = {"TENSORTIDE_REDIS__URL": pipeline.config.redis.url, "TENSORTIDE_TOKEN": None}
    server = launch("serve", "--config", CONFIG, "--port", 0, env=settings)
    ports = [metrics_port(service) for service in (*pipeline.services, server)]
    prometheus = cleanup.enter_context(start_prometheus(tmp_path, port, ports))
    wait_until(lambda: "Server is ready" in prometheus.output, running=[prometheus])
    # Rates and quantiles need samples from while the events flow.
    wait_until(lambda: has_data(port, "sum(up) == 5"))

    flights = pl.read_parquet(FLIGHTS, n_rows=10_000)
    flights.write_csv(tmp_path / "flights.csv")
    producer = Producer(pipeline.config.kafka)
    producer.produce("flights.events", b'{"carrier": "JetBlue Airways"}')
    producer.flush()
    pipeline.stream(tmp_path / "flights.csv", len(flights) + 1, lambda _: None)

    queries = [*panel_queries(), *set(re.findall(r"tensortide_\w+", ALERTS))]
    assert len(queries) > 30
    # That series exists only while an incident is open.
    for query in (query for query in queries if "incident_score" not in query):
        print(query)
        wait_until(lambda query=query: has_data(port, query), timeout=30)

    for exposition in (get(target, "/metrics") for target in ports):
        subprocess.run(["promtool", "check", "metrics"], input=exposition, check=True)
        labels = set(re.findall(r'="([^"]*)"', exposition.decode()))
        assert labels.isdisjoint([*flights["carrier"], *flights["dest"]])


@needs_prometheus
@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_passes(command):
    subprocess.run(["promtool", *command.split()], cwd=MONITORING, check=True)


def test_every_alert_has_a_test_a_runbook_entry_and_real_metrics():
    alerts = re.findall(r"alert: (\w+)", ALERTS)
    assert (
        re.findall(r"^## (Tensortide\w+)", (ROOT / "docs/runbook.md").read_text(), re.M) == alerts
    )
    assert re.findall(r"runbook\.md#(\w+)", ALERTS) == [alert.lower() for alert in alerts]
    tested = re.findall(r"alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text())
    assert set(tested) == set(alerts)
    assert set(re.findall(r"tensortide_\w+", ALERTS)) <= {metric.exposed for metric in Metric}


def test_generated_files_are_current():
    for path, text in runpy.run_path(MONITORING / "generate.py")["FILES"].items():
        assert path.read_text() == text, "run monitoring/generate.py"
