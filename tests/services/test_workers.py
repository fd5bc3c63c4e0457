"""The aggregator's backend and the workers' executors, joined by the wire format alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.workers import ForgetfulWorkers
from tensortide import StreamingCP
from tensortide.backends.cpu import CpuBackend
from tensortide.config.pipeline import PipelineConfig
from tensortide.tensor.entries import gather_entries
from tensortide_services.aggregator.backend import WorkerBackend
from tensortide_services.aggregator.worker_registry import WorkerRegistry
from tensortide_services.protocol.shards import build_shards
from tensortide_services.protocol.work import CacheMiss, Heartbeat, PassResult
from tensortide_services.worker.executor import Executor


def skewed_batch(rng, step, count=2000):
    sizes = [30 + 5 * step, 200, 2]
    coords = (rng.random((count, 3)) ** 3 * sizes).astype(int)
    coords[:, 2] = np.maximum(0, step - coords[:, 2])
    return coords, rng.integers(1, 5, count)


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


def test_a_worker_forgets_a_batch_that_is_finished_or_long_unused():
    now, workers = [0], ForgetfulWorkers(1)
    executor = workers.executors[0] = Executor(CpuBackend(), lambda: now[0])
    model = StreamingCP(3, solver="dtd", dtype="float64", max_iters=1)
    model.backend = WorkerBackend(workers, PipelineConfig(local_below=0))
    for step in range(2):
        model.partial_fit([[0, 0, step]], [1])
    (_, first), *_, (_, last) = workers.requests

    assert isinstance(executor.answer(0, first), CacheMiss)
    assert isinstance(executor.answer(0, last), PassResult)
    now[0] = 3600
    executor.forget_unused()
    assert isinstance(executor.answer(0, last), CacheMiss)


@given(st.integers(1, 6000), st.integers(1, 16), st.sampled_from(["gtp", "mtp"]), st.integers(0, 2))
def test_shards_hold_each_entry_once_and_name_only_rows_that_they_use(
    count, partitions, method, mode
):
    entries = gather_entries(*skewed_batch(np.random.default_rng(count), 1, count), "sum", "f8")
    found = []
    for index, shard in build_shards(entries, "d", mode, list(range(partitions)), method):
        indices = np.concatenate([shard.whole.indices, shard.pieces.indices])
        assert [len(np.unique(column)) for column in indices.T] == shard.sizes
        columns = [rows[column] for rows, column in zip(index.others, indices.T, strict=True)]
        counts = np.concatenate([shard.whole.counts, shard.pieces.counts])
        columns.insert(mode, np.repeat(np.concatenate([index.whole, index.pieces]), counts))
        found += zip(
            *columns, np.concatenate([shard.whole.values, shard.pieces.values]), strict=True
        )
    assert sorted(found) == list(zip(*entries.cells.T, entries.values, strict=True))


def test_each_live_worker_gets_one_partition():
    now = [0]
    registry = WorkerRegistry(lambda: now[0])
    registry.note(Heartbeat("a", [0, 1, 2, 3]))
    registry.note(Heartbeat("b", [2, 3]))
    assert registry.partitions() == [0, 2]
    now[0] = 60
    registry.note(Heartbeat("b", [2, 3]))
    assert registry.partitions() == [2]
    registry.note(Heartbeat("b", [0, 1, 2, 3]))
    assert registry.partitions() == [0]
