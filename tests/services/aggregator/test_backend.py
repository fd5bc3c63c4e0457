"""The aggregator's backend and the workers' executors, joined by the wire format alone."""

import numpy as np
import pytest

from support.workers import ForgetfulWorkers, skewed_batch
from tensortide import StreamingCP
from tensortide.config.pipeline import PipelineConfig
from tensortide_services.aggregator.backend import WorkerBackend


@pytest.mark.parametrize(
    "model",
    [
        {"solver": "dtd"},
        {"loss": "gaussian"},
        {"loss": "poisson"},
        {"missing": "unknown"},
        {"loss": "poisson", "solver": "online-gcp"},
        {"loss": "bernoulli-odds"},
    ],
    ids=lambda model: " ".join(model.values()),
)
def test_every_solver_gives_the_same_model_through_workers(model):
    local, remote = (StreamingCP(3, dtype="float64", max_iters=2, **model) for _ in range(2))
    workers = ForgetfulWorkers(3)
    remote.backend = WorkerBackend(workers, PipelineConfig(local_below=0))
    rng = np.random.default_rng(0)
    for step in range(3):
        coords, values = skewed_batch(rng, step)
        values = values.clip(max=1) if "bernoulli" in model.get("loss", "") else values
        local.partial_fit(coords, values)
        remote.partial_fit(coords, values)

    assert {partition for partition, _ in workers.requests} == {0, 1, 2}
    for found, expected in zip(remote.factors, local.factors, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())
