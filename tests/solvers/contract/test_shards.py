"""Every solver learns the same from a batch on shards, and survives their loss."""

import numpy as np
import pytest

from support.shards import fit_on_shards
from support.solver_cases import CASES, distance, every_solver, new_model, trained, window
from support.states import assert_same_state, copy_state
from tensortide.errors import ShardLost
from tensortide.sharding.batch import ShardedBatch
from tensortide.sharding.transport import LocalTransport


def batches(model):
    """With new ids in every step, and some with late entries."""
    for step in range(6):
        coords, values = window(model, step, 14 + 3 * step, 9 + step)
        if step in (3, 5) and not model.settings.needs_every_cell:
            late, again = window(model, step - 2, 5, 5)
            coords, values = np.vstack([coords, late]), np.append(values, again)
        yield coords, values


@pytest.mark.parametrize(
    ("case", "shards", "settings"),
    [(case, 3, {}) for case in CASES]
    + [
        (case, shards, {"rank": 3, "half_life": 2.0, "dtype": dtype})
        for case in ("gaussian", "poisson", "bernoulli-odds", "completion")
        for shards, dtype in ((1, "float32"), (16, "float64"))
    ],
)
def test_shards_change_only_the_rounding(case, shards, settings):
    """With 16 shards every slice is split."""
    whole, split = new_model(case, **settings), new_model(case, **settings)
    for coords, values in batches(whole):
        whole.partial_fit(coords, values)
        assert fit_on_shards(split, coords, values, shards).fit == pytest.approx(
            whole.progress.fit, abs=1e-3
        )
    limit = 1e-4 if whole.settings.dtype == "float32" else 1e-8
    assert max(map(distance, split.factors, whole.factors)) < limit


def test_completion_leaves_large_batches_on_the_shards(monkeypatch):
    monkeypatch.setattr("tensortide.solvers.completion.schedule._MOST_ENTRIES", 10)
    monkeypatch.delattr(ShardedBatch, "fetch")
    whole, split = new_model("completion"), new_model("completion")
    for coords, values in batches(whole):
        whole.partial_fit(coords, values)
        fit_on_shards(split, coords, values)
    assert max(map(distance, split.factors, whole.factors)) < 1e-4


def failing_at(number, rounds):
    class Failing(LocalTransport):
        def ask(self, shared, own):
            rounds.append(own)
            if len(rounds) == number:
                raise ShardLost
            return super().ask(shared, own)

    return Failing


@every_solver
def test_a_batch_whose_shard_is_lost_in_any_round_changes_nothing(case):
    model, twin, rounds = trained(case), trained(case), []
    batch, before = window(model, model.shape[-1], 15, 15), copy_state(model.state)
    fit_on_shards(twin, *batch, transport=failing_at(0, rounds))
    for number in range(1, len(rounds) + 1):
        with pytest.raises(ShardLost):
            fit_on_shards(model, *batch, transport=failing_at(number, []))
        assert_same_state(model.state, before)
    fit_on_shards(model, *batch)
    assert_same_state(model.state, twin.state)
