"""Under a half-life, every solver goes by a window's place on the calendar."""

import msgspec
import numpy as np
import pytest

from support.events import configure, decode
from support.solver_cases import (
    SOLVER_CASES,
    cells,
    distance,
    every_solver,
    feed,
    means,
    new_model,
    window,
)
from support.states import assert_same_state, copy_state
from tensortide import StreamingCP
from tensortide.errors import InputError
from tensortide.state.schema.events import WINDOWS
from tensortide.stream import Stream

with_half_life = pytest.mark.parametrize(
    "case", [case for case in SOLVER_CASES if case not in ("dtd", "gamma")]
)


def learn(case, windows):
    """`windows` are steps, each with whether its users have swapped their items."""
    model = new_model(case, half_life=3)
    settings = msgspec.to_builtins(model.settings)
    config = configure(settings, window="1", value="v", missing=model.settings.missing)
    stream = Stream(config)
    for step, swapped in windows:
        coords, values = window(model, step)
        rows = [
            (f"{u:02}", f"{i ^ swapped:02}", t, v)
            for (u, i, t), v in zip(coords.tolist(), values.tolist(), strict=True)
        ]
        stream.learn(decode(config, rows))
    return stream


def rows_of(stream, step):
    coords = cells(step)
    rows = [[ids.index(f"{n:02}") for n in coords[:, m]] for m, ids in enumerate(stream.state.ids)]
    time = np.full(len(coords), WINDOWS.get(stream.state).data[:, 0].tolist().index(step))
    return np.column_stack([*rows, time])


def unswapped_error(stream, step):
    return distance(stream.model.predict(rows_of(stream, step)), means(stream.model, cells(step)))


@with_half_life
def test_a_backfill_does_not_count_as_recent(case):
    live = [(step, False) for step in range(100, 110)]
    stream = learn(case, live + [(step, True) for step in range(40, 60)])
    assert unswapped_error(stream, 109) < 1.2 * unswapped_error(learn(case, live), 109) + 0.05


@with_half_life
def test_empty_windows_count(case):
    stream = learn(case, [(step, False) for step in (*range(10), 40)])
    model, at_once = (feed(new_model(case, half_life=3), [*range(10), step]) for step in (40, 10))
    found = stream.model.predict(rows_of(stream, 40))
    assert distance(found, model.predict(cells(40))) < 0.1 * distance(
        found, at_once.predict(cells(10))
    )


@every_solver
def test_time_may_begin_at_a_large_index(case, tmp_path):
    first = 20240101
    model = feed(new_model(case), range(first, first + 6))
    assert (model.shape[-1], len(model.factors[-1])) == (first + 6, 6)
    model.save(tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < 100_000
    model = feed(StreamingCP.load(tmp_path / "model.npz"), [first - 3, first + 6])
    for step in first - 3, first + 5:
        assert distance(model.predict(cells(step)), means(model, cells(step))) < 0.4

    before = copy_state(model.state)
    for step in 0, 2 * first:
        with pytest.raises(InputError, match=f"time index {step} would add 20,240,0.. empty"):
            feed(model, [step])
        assert_same_state(model.state, before)
