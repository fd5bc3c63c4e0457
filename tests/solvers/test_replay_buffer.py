import numpy as np
import pytest

from tensortide.solvers import replay_buffer
from tensortide.solvers.replay_buffer import SlidingReplayBuffer
from tensortide.state import State, Table
from tensortide.state.migrations.solvers import join_replay_buffers
from tensortide.state.schema.solvers import REPLAY_ENTRIES
from tensortide.tensor.entries import gather_entries

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def batch(step, dtype):
    coords = np.array([[0, 5, step], [1, 2**24 + 1, step]])
    return gather_entries(coords, np.array([-0.1, 1e-30]) * (step + 1), "sum", dtype)


def filled(steps, dtype):
    state = State(meta={"order": 3})
    buffer = SlidingReplayBuffer(state, dtype)
    for step in steps:
        buffer.add(batch(step, dtype))
    return state, buffer


@pytest.mark.parametrize("limit", [("MAX_BATCHES", 3), ("MAX_ENTRIES", 7)])
def test_the_newest_steps_are_held_exactly(dtype, limit, monkeypatch):
    monkeypatch.setattr(replay_buffer, *limit)
    _, buffer = filled(range(10), dtype)
    held = [batch(step, dtype) for step in (7, 8, 9)]
    np.testing.assert_array_equal(buffer.coords, np.vstack([b.coords() for b in held]))
    np.testing.assert_array_equal(buffer.values, np.hstack([b.values for b in held]), strict=True)
    assert not buffer.takes(batch(6, dtype))


def test_it_goes_on_after_an_ids_records_are_removed(dtype, monkeypatch):
    monkeypatch.setattr(replay_buffer, "MAX_BATCHES", 3)
    state, buffer = filled(range(5), dtype)
    records = REPLAY_ENTRIES.get(state).data
    REPLAY_ENTRIES.set(state, Table.of(records[records[:, 0] != 1]))
    buffer.add(batch(5, dtype))
    assert buffer.coords[:, [0, 2]].tolist() == [[0, 3], [0, 4], [0, 5], [1, 5]]


def test_the_arrays_of_format_1_become_the_same_records(dtype):
    old = State(meta={"order": 3, "recent": {"step": 2, "first": 2, "stop": 5, "size": 6}})
    for step in 2, 3, 4:
        old.arrays[f"recent/{step}/coords"] = batch(step, dtype).coords().astype(np.int32)
        old.arrays[f"recent/{step}/values"] = batch(step, dtype).values
    join_replay_buffers(old)
    new, buffer = filled([2, 3, 4], dtype)
    buffer.forget_before(2)
    assert (old.meta, old.arrays) == (new.meta, {})
    np.testing.assert_array_equal(REPLAY_ENTRIES.get(old).data, REPLAY_ENTRIES.get(new).data)
