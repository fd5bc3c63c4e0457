"""Every solver gives one model however a backend shares the work, and survives its failure."""

import numpy as np
import pytest

from support.solver_cases import (
    CASES,
    IDS,
    STEPS,
    cells,
    clone,
    distance,
    every_solver,
    new_model,
    trained,
    window,
)
from support.states import assert_same_state, copy_state
from tensortide.backends.cpu import CpuBackend
from tensortide.errors import DivergedError
from tensortide.kernels.mttkrp import RUN


class Intercepted:
    """A workspace whose passes go through `around(run, mode, operation)`."""

    def __init__(self, workspace, around):
        self.set_rows, self.rows = workspace.set_rows, workspace.rows
        self.sums = lambda mode, operation: around(workspace.sums, mode, operation)
        self.update = lambda mode, operation: around(workspace.update, mode, operation)
        self.as_arrays = lambda: None


class InterceptingBackend:
    def __init__(self, around):
        self.around = around

    def open(self, entries):
        return Intercepted(CpuBackend().open(entries), self.around)


class InPieces:
    """An operation that cuts each slice at random, and finishes the slices in two lots."""

    def __init__(self, operation, rng):
        self.operation, self.rng = operation, rng

    def reduce(self, block, others, own):
        # A slice may be cut only between runs, as entries are sampled run by run.
        runs = self.rng.integers((block.stops - block.starts) // RUN + 2)
        cuts = np.minimum(block.starts + RUN * runs, block.stops).astype(block.starts.dtype)
        pieces = block._replace(starts=cuts), block._replace(stops=cuts)
        return sum(self.operation.reduce(piece, others, own) for piece in pieces)

    def finish(self, slices, sums, own, prior):
        chosen = self.rng.random(len(slices)) < 0.5
        lots = [lot for lot in (chosen, ~chosen) if lot.any()]
        return sum(self.operation.finish(slices[lot], sums[lot], own, prior) for lot in lots)


class Failure:
    """Counts passes, and raises once the one of this number has done its work."""

    def __init__(self, number=None, error=ConnectionError):
        self.number, self.error, self.passes = number, error, 0

    def __call__(self, run, mode, operation):
        result = run(mode, operation)
        self.passes += 1
        if self.passes == self.number:
            raise self.error("injected")
        return result


def on_backend(model, around):
    model.backend = InterceptingBackend(around)
    return model


def growing_window(model, step):
    return window(model, step, IDS + step, IDS + step // 2)


@pytest.mark.parametrize(
    ("case", "rank"), [(case, 2) for case in CASES] + [("gaussian", 3), ("poisson", 3)]
)
def test_sharing_out_the_entries_changes_only_the_rounding(case, rank):
    """Rank 3 has a component to spare, which only noise can place."""
    rng, whole, split = np.random.default_rng(0), *(new_model(case, rank=rank) for _ in range(2))
    on_backend(split, lambda run, mode, operation: run(mode, InPieces(operation, rng)))
    for step in range(5):
        coords, values = window(whole, step, users=30, items=30)
        assert len(values) > RUN
        whole.partial_fit(coords, values)
        split.partial_fit(coords, values)
    assert max(map(distance, split.factors, whole.factors)) < 1e-6


@every_solver
def test_a_failed_batch_is_as_if_it_had_not_been_offered(case):
    """Every batch fails in turn, so also those that bring a search or a refit."""
    model, twin = new_model(case), new_model(case)
    for step in range(STEPS):
        coords, values = growing_window(model, step)
        on_backend(twin, counter := Failure()).partial_fit(coords, values)
        before = copy_state(model.state)
        for number in 1, (counter.passes + 1) // 2, counter.passes:
            with pytest.raises(ConnectionError):
                on_backend(model, Failure(number)).partial_fit(coords, values)
            assert_same_state(model.state, before)
        on_backend(model, Failure()).partial_fit(coords, values)
        assert_same_state(model.state, twin.state)


@pytest.mark.parametrize("steps", [0, STEPS])
@every_solver
def test_a_backend_that_cannot_be_reached_changes_nothing(case, steps):
    class Unreachable:
        def open(self, entries):
            raise ConnectionError

    model = trained(case) if steps else new_model(case)
    before, model.backend = copy_state(model.state), Unreachable()
    coords, values = growing_window(model, steps)
    # The second is out of all proportion, which calls for a search or a refit at once.
    for scale in 1, 1 if "bernoulli" in model.settings.loss else 100:
        with pytest.raises(ConnectionError):
            model.partial_fit(coords, scale * values)
        assert_same_state(model.state, before)


@pytest.mark.parametrize("error", [DivergedError, MemoryError])
@every_solver
def test_a_batch_whose_refit_fails_is_either_learnt_or_left_out(case, error, monkeypatch):
    """A refit of recent entries may run in this process, whatever the model's backend is."""
    plain_open = CpuBackend.open

    def fit(model, batch, failure):
        monkeypatch.setattr(
            CpuBackend, "open", lambda *args: Intercepted(plain_open(*args), failure)
        )
        model.partial_fit(*batch)

    model = new_model(case)
    for step in range(STEPS):
        batch, failing, before = window(model, step), clone(model), copy_state(model.state)
        fit(model, batch, counter := Failure())
        try:
            fit(failing, batch, Failure(counter.passes, error))
        except error:
            assert_same_state(failing.state, before)
        else:
            assert failing.shape == model.shape
            assert distance(failing.predict(cells(step)), model.predict(cells(step))) < 0.3
