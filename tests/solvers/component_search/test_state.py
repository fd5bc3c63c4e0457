import copy

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from support.patterns import ALWAYS, Patterns, full
from tensortide import StreamingCP
from tensortide.backends import cpu
from tensortide.solvers.component_search import solver
from tensortide.solvers.replay_buffer import MAX_BATCHES
from tensortide.state.schema.solvers import REPLAY_ENTRIES

pytestmark = pytest.mark.parametrize("loss", ["poisson", "gaussian"])
LIVES = [ALWAYS, ALWAYS, range(30), range(30, 1000)]


@pytest.mark.parametrize("half_life", [None, 10])
def test_the_state_is_all_that_a_model_knows(loss, half_life, tmp_path):
    patterns = Patterns(LIVES)
    model = StreamingCP(3, loss=loss, half_life=half_life)
    resumed = StreamingCP(3, loss=loss, half_life=half_life)
    for step in range(70):
        batch = patterns.batch(step)
        model.partial_fit(*batch)
        resumed.partial_fit(*batch)
        if step % 8 == 0:
            resumed.save(tmp_path / "model.npz")
            resumed = StreamingCP.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(full(resumed), full(model))


@pytest.mark.parametrize("rank", [3, 8])
def test_rounding_does_not_grow_into_another_model(loss, rank, monkeypatch):
    whole = Patterns(LIVES).feed(StreamingCP(rank, loss=loss), range(70))
    monkeypatch.setattr(cpu, "_ENTRIES_PER_JOB", 64)
    split, patterns = StreamingCP(rank, loss=loss), Patterns(LIVES)
    for step in range(70):
        coords, values = patterns.batch(step)
        split.partial_fit(coords, values * (1 + 1e-7))
    for ours, theirs in zip(split.factors, whole.factors, strict=True):
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_arrays_level_off_and_are_never_changed_in_place(loss):
    patterns, model, sizes = Patterns([ALWAYS] * 2), StreamingCP(3, loss=loss), []
    for step in range(3 * MAX_BATCHES):
        before = dict(model.state.arrays)
        copies = copy.deepcopy(before)
        patterns.feed(model, [step])
        assert all(np.array_equal(before[name], copies[name]) for name in before)
        held = [*model.state.arrays.values(), REPLAY_ENTRIES.get(model.state).data]
        sizes.append(sum(array.nbytes for array in held))
    assert sizes[-1] < 1.2 * sizes[MAX_BATCHES]


@pytest.mark.parametrize("half_life", [None, 50])
def test_late_entries_correct_their_own_step(loss, half_life):
    patterns = Patterns([ALWAYS] * 2)
    prompt, late = (StreamingCP(2, loss=loss, half_life=half_life) for _ in range(2))
    delayed = {}
    for step in range(170):
        coords, values = patterns.batch(step)
        prompt.partial_fit(coords, values)
        # One part comes while its step can still be learnt again, and one long after.
        held = (coords[:, 0] < 10) & (step in (5, 145))
        late.partial_fit(coords[~held], values[~held])
        if held.any():
            delayed[step] = coords[held], values[held]
        if step == 150:
            for batch in delayed.values():
                late.partial_fit(*batch)
    for step in (5, 145):
        expected = full(prompt)[:, :, step]
        assert np.linalg.norm(full(late)[:, :, step] - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("half_life", [None, 20])
def test_retired_time_rows_keep_their_weight(loss, half_life):
    patterns, model = Patterns([ALWAYS] * 3), StreamingCP(3, loss=loss, half_life=half_life)
    for step in range(120):
        patterns.feed(model, [step]).retain(6)
    assert len(model.factors[-1]) == 6
    assert patterns.match(model).max(axis=1).min() > 0.98


def test_no_tolerance_on_a_first_batch_means_just_those_sweeps(loss, monkeypatch):
    updates, update = [], cpu.CpuWorkspace.update
    monkeypatch.setattr(cpu.CpuWorkspace, "update", lambda *a: updates.append(a) or update(*a))
    model = Patterns(LIVES).feed(StreamingCP(3, loss=loss, max_iters=7, tol=0), [0])
    assert len(updates) == 7 * model.order
    assert len(model.progress.losses) == 7


def test_a_search_keeps_blas_to_one_thread(loss, monkeypatch):
    threads, search = set(), solver.search

    def counting(*arguments):
        threads.update(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")
        return search(*arguments)

    monkeypatch.setattr(solver, "search", counting)
    with threadpool_limits(2, "blas"):
        Patterns(LIVES).feed(StreamingCP(3, loss=loss), range(2))
    assert threads == {1}
