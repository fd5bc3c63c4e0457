"""The three services, as processes, against `tensortide fit`."""

import json

import numpy as np
import polars as pl
import pytest

from support.deployment import ServiceProcess
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import COUNTS
from tensortide.store.model_file import load_model
from tensortide_services.kafka.sender import EventSender
from tensortide_services.runtime.metrics import Metric


def random_events(windows, per_window, ids=40):
    rng, count = np.random.default_rng(0), windows * per_window
    times = np.sort(rng.uniform(0, 10 * windows, count)).round(3)
    users = (rng.random(count) ** 3 * ids * (1 + times / times.max())).astype(int)
    items = (rng.random(count) ** 2 * ids + users % 3).astype(int)
    return pl.DataFrame({"user": [f"u{user}" for user in users], "item": items, "t": times})


def send(deployment, events):
    with EventSender(deployment.config) as sender:
        for line in events.write_ndjson().splitlines():
            sender.send(line.encode())


def assert_same_as_fit(cli, deployment, events):
    data, out = deployment.folder / "events.csv", deployment.folder / "fitted.npz"
    events.write_csv(data)
    cli("fit", data, "--config", deployment.path, "--out", out)
    served, fitted = deployment.store.load(), load_model(out)
    assert COUNTS.get(served) == COUNTS.get(fitted)
    assert served.ids == fitted.ids
    for found, expected in zip(*(Decomposition(s).factors for s in (served, fitted)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize(
    ("partitioners", "workers", "partitioning", "model"),
    [
        (1, 0, "gtp", {}),
        (2, 3, "gtp", {}),
        (3, 2, "mtp", {"loss": "poisson", "solver": "auto"}),
    ],
)
def test_the_pipeline_gives_the_model_of_fit(
    deploy, cli, partitioners, workers, partitioning, model
):
    deployment = deploy(pipeline={"partitioning": partitioning}, model=model)
    # Forked processes would share the seeds of their hashes.
    deployment.process_kind = ServiceProcess if partitioners == 2 else deployment.process_kind
    events = random_events(windows=6, per_window=3000)
    deployment.start_all(workers, partitioners)
    send(deployment, events)
    deployment.wait_for_events(len(events))

    assert_same_as_fit(cli, deployment, events)
    assert all(worker.metric("entries_computed_total") for worker in deployment.running["worker"])
    published = [json.loads(message.value()) for message in deployment.read_topic("anomalies")]
    assert len({anomaly["window"] for anomaly in published}) == 6

    def unexposed():
        names = {sample.name for process in deployment.processes for sample in process.samples()}
        expected = set(Metric) - {Metric.DEAD_LETTERS_TOTAL, Metric.STAGE_SECONDS}
        expected.remove(Metric.INCIDENT_SCORE)
        return {metric.exposed for metric in expected if metric.service != "server"} - names

    deployment.wait(lambda: not (workers and unexposed()), timeout=30)
    assert [process.stop() for process in deployment.processes] == [0] * (
        1 + partitioners + workers
    )


def test_an_aggregator_killed_in_mid_stream_ends_with_the_same_model(deploy, cli):
    deployment = deploy()
    events = random_events(windows=60, per_window=200)
    deployment.start_all(workers=1)
    send(deployment, events)
    deployment.wait(lambda: deployment.counts().windows >= 5)
    deployment.forget(deployment.running["aggregator"][0]).kill()
    assert deployment.counts().events < len(events)

    deployment.start("aggregator")
    deployment.wait_for_events(len(events))
    assert_same_as_fit(cli, deployment, events)


def test_a_window_may_be_far_larger_than_a_message_or_a_partition(deploy, cli):
    deployment = deploy(partitions=1, model={"max_iters": 1}, pipeline={"idle_timeout": 5})
    events = random_events(windows=1, per_window=400_000, ids=100_000)
    deployment.start_all(workers=1)
    send(deployment, events)
    deployment.wait_for_events(len(events))

    assert deployment.running["worker"][0].metric("received_bytes_total") > 4 * 5 * 2**20
    assert_same_as_fit(cli, deployment, events)
