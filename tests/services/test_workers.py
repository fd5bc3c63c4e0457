"""The aggregator's backend and the workers' computers, joined by the wire format alone."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortide import StreamingCP
from tensortide.backends.cpu import CpuBackend
from tensortide.config.pipeline import PipelineConfig
from tensortide.tensor.entries import gather_entries
from tensortide_services.aggregator.backend import WorkerBackend
from tensortide_services.aggregator.roster import Roster
from tensortide_services.messages.codec import decode, encode
from tensortide_services.messages.shards import cut_shards
from tensortide_services.messages.work import Answer, Lacking, Presence, Request, Shard
from tensortide_services.worker.computer import Computer


class ForgetfulWorkers:
    """Every seventh request goes to a worker that has just been replaced."""

    def __init__(self, count):
        self.lanes, self.requests = list(range(count)), []
        self.computers = defaultdict(lambda: Computer(CpuBackend()))

    def live_lanes(self):
        return self.lanes

    def ship(self, lane, shard):
        self.computers[lane].keep(lane, decode(encode(shard), Shard))

    def ask(self, requests, shard_of):
        return [self._answer(lane, request, shard_of) for lane, request in requests.items()]

    def _answer(self, lane, request, shard_of):
        self.requests.append((lane, request))
        if len(self.requests) % 7 == 0:
            del self.computers[lane]
        reply = self.computers[lane].answer(lane, decode(encode(request), Request))
        if isinstance(reply, Lacking):
            self.ship(lane, shard_of(lane))
            reply = self.computers[lane].answer(lane, decode(encode(request), Request))
        return decode(encode(reply), Answer)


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

    assert {lane for lane, _ in workers.requests} == {0, 1, 2}
    for found, expected in zip(remote.factors, local.factors, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())


def test_a_worker_forgets_a_batch_that_is_finished_or_long_unused():
    now, workers = [0], ForgetfulWorkers(1)
    computer = workers.computers[0] = Computer(CpuBackend(), lambda: now[0])
    model = StreamingCP(3, solver="dtd", dtype="float64", max_iters=1)
    model.backend = WorkerBackend(workers, PipelineConfig(local_below=0))
    for step in range(2):
        model.partial_fit([[0, 0, step]], [1])
    (_, first), *_, (_, last) = workers.requests

    assert isinstance(computer.answer(0, first), Lacking)
    assert isinstance(computer.answer(0, last), Answer)
    now[0] = 3600
    computer.forget_unused()
    assert isinstance(computer.answer(0, last), Lacking)


@given(st.integers(1, 6000), st.integers(1, 16), st.sampled_from(["gtp", "mtp"]), st.integers(0, 2))
def test_shards_hold_each_entry_once_and_name_only_rows_that_they_use(count, lanes, method, mode):
    entries = gather_entries(*skewed_batch(np.random.default_rng(count), 1, count), "sum", "f8")
    found = []
    for reach, shard in cut_shards(entries, "d", mode, list(range(lanes)), method):
        indices = np.concatenate([shard.whole.indices, shard.pieces.indices])
        assert [len(np.unique(column)) for column in indices.T] == shard.sizes
        columns = [rows[column] for rows, column in zip(reach.others, indices.T, strict=True)]
        counts = np.concatenate([shard.whole.counts, shard.pieces.counts])
        columns.insert(mode, np.repeat(np.concatenate([reach.whole, reach.pieces]), counts))
        found += zip(
            *columns, np.concatenate([shard.whole.values, shard.pieces.values]), strict=True
        )
    assert sorted(found) == list(zip(*entries.cells.T, entries.values, strict=True))


def test_each_live_worker_gets_one_lane():
    now = [0]
    roster = Roster(lambda: now[0])
    roster.note(Presence("a", [0, 1, 2, 3]))
    roster.note(Presence("b", [2, 3]))
    assert roster.lanes() == [0, 2]
    now[0] = 60
    roster.note(Presence("b", [2, 3]))
    assert roster.lanes() == [2]
    roster.note(Presence("b", [0, 1, 2, 3]))
    assert roster.lanes() == [0]
