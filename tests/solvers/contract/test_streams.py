"""What every solver does with a stream: it grows, takes late entries, retires and resumes."""

import numpy as np
import pytest

from support.solver_cases import (
    CASES,
    IDS,
    SOLVER_CASES,
    STEPS,
    cells,
    clone,
    distance,
    error,
    every_case,
    every_solver,
    feed,
    means,
    new_model,
    trained,
    window,
)
from support.states import assert_same_state, copy_state
from tensortide import StreamingCP
from tensortide.errors import InputError
from tensortide.solvers.registry import SOLVERS, solver_name


def eventful_batches(model, steps):
    """With new ids in both modes, and from the second on with a late entry."""
    for step in range(steps):
        coords, values = window(model, step, IDS + step // 2, IDS + step // 3)
        late = [[0, 0, step - 1]] if step else np.empty((0, 3), int)
        yield np.vstack([coords, late]), np.append(values, [1] * len(late))


def test_every_registered_solver_is_tried():
    assert {solver_name(new_model(case).settings) for case in SOLVER_CASES} == set(SOLVERS)


@every_case
def test_a_stream_is_learnt(case):
    assert error(trained(case), *range(STEPS)) < 0.3


@pytest.mark.parametrize(
    ("case", "half_life"),
    [(case, None) for case in CASES] + [(case, 2) for case in SOLVER_CASES if case != "dtd"],
)
def test_a_saved_model_goes_on_exactly(case, half_life, tmp_path):
    model, resumed = (new_model(case, half_life=half_life) for _ in range(2))
    for batch in eventful_batches(model, STEPS):
        resumed.save(tmp_path / "model.npz")
        resumed = StreamingCP.load(tmp_path / "model.npz")
        for each in model, resumed:
            each.partial_fit(*batch).retain(10)
        assert resumed.progress == model.progress
    assert_same_state(resumed.state, model.state)


@every_solver
def test_a_store_can_see_every_change(case):
    """It writes the arrays and tables that were replaced and the marked rows, and no others."""
    model = new_model(case)
    for batch in eventful_batches(model, STEPS):
        arrays, before = dict(model.state.arrays), copy_state(model.state)
        tables = dict(model.state.tables)
        model.partial_fit(*batch).retain(10)
        np.testing.assert_equal(arrays, before.arrays)
        for name, table in model.state.tables.items():
            unmarked = np.setdiff1d(np.arange(table.first, table.size), table.take_changes())
            if tables.get(name) is table:
                stored = before.tables[name].read_or_zeros(unmarked)
                np.testing.assert_array_equal(table.read(unmarked), stored, name)


@every_solver
def test_the_arguments_are_neither_changed_nor_kept(case):
    model, twin = new_model(case), new_model(case)
    for coords, values in eventful_batches(model, 5):
        # Sorted and in the model's dtype, so that nothing has to be copied to convert them.
        order = np.lexsort(coords.T[::-1])
        batch = coords[order], values[order].astype(model.settings.dtype)
        given = [array.copy() for array in batch]
        model.partial_fit(*given)
        np.testing.assert_equal(given, list(batch))
        for array in given:
            array.fill(0)
        twin.partial_fit(*batch)
    assert_same_state(model.state, twin.state)


@pytest.mark.parametrize(("users", "items"), [(2, 0), (0, 2), (2, 2)])
@every_solver
def test_every_mode_grows(case, users, items):
    sizes = {"users": IDS + users, "items": IDS + items}
    model = feed(trained(case), range(STEPS, 2 * STEPS), **sizes)
    assert model.shape == (*sizes.values(), 2 * STEPS)
    assert error(model, *range(2 * STEPS)) < 0.35
    coords = cells(2 * STEPS - 1, **sizes)
    for mode in np.flatnonzero([users, items]):
        new = coords[coords[:, mode] >= IDS]
        # Where absent cells are zeros, half of a new id's past is zeros.
        assert distance(model.predict(new), means(model, new)) < 0.75


@every_case
def test_late_entries_correct_their_own_step(case):
    model = trained(case)
    coords, values = window(model, STEPS)
    late = (coords[:, :2] % 2 == 1).all(axis=1)
    if model.settings.needs_every_cell:
        model.partial_fit(coords, np.where(late, 0.5, values))
    else:
        model.partial_fit(coords[~late], values[~late])
    before = error(feed(model, [STEPS + 1]), STEPS)
    neighbours = np.vstack([cells(STEPS - 1), cells(STEPS + 1)])
    expected = model.predict(neighbours)
    model.partial_fit(coords[late], values[late])
    assert error(model, STEPS) < min(0.5, 0.9 * before)
    assert distance(model.predict(neighbours), expected) < 0.2
    assert model.shape == (IDS, IDS, STEPS + 2)


@every_solver
def test_a_cell_sent_again_is_merged_as_it_is_within_a_batch(case):
    together, apart = trained(case), trained(case)
    coords, values = window(apart, STEPS)
    # Where every cell has to be given, a late entry replaces its cell.
    copies = 1 if apart.settings.needs_every_cell else 2
    together.partial_fit(np.tile(coords, (copies, 1)), np.tile(values, copies))
    apart.partial_fit(coords, values).partial_fit(coords, values)
    assert distance(apart.predict(cells(STEPS)), together.predict(cells(STEPS))) < 0.25


@every_solver
def test_an_empty_or_refused_batch_changes_nothing(case):
    model = trained(case).partial_fit(np.empty((0, 3), int), [])
    with pytest.raises(InputError, match="is nan"):
        model.partial_fit([[IDS, IDS, STEPS]], [np.nan])
    assert_same_state(model.state, trained(case).state)


@every_case
def test_time_may_jump_and_a_skipped_step_may_come_later(case):
    model = feed(trained(case), [100_000])
    if model.settings.missing == "zero" and not model.settings.needs_every_cell:
        assert not model.predict(cells(500)).any()
    feed(model, [500])
    assert model.shape == (IDS, IDS, 100_001)
    assert max(error(model, step) for step in (STEPS - 1, 500, 100_000)) < 0.4


@every_solver
def test_retired_time_rows_keep_what_they_taught(case):
    model = trained(case)
    whole, coords = clone(model), np.vstack([cells(STEPS - 2), cells(STEPS - 1)])
    model.retain(2)
    np.testing.assert_allclose(model.predict(coords), whole.predict(coords), rtol=1e-4, atol=1e-5)
    for step in range(STEPS, STEPS + 6):
        feed(model, [step]).retain(2)
        feed(whole, [step])
        assert distance(model.predict(cells(step)), whole.predict(cells(step))) < 0.2
    assert (model.shape[-1], len(model.factors[-1])) == (STEPS + 6, 2)


@every_solver
def test_an_entry_of_a_retired_time_row_is_refused(case):
    model = trained(case)
    model.retain(2)
    before = copy_state(model.state)
    with pytest.raises(InputError, match=f"time row {STEPS - 3} is no longer retained"):
        feed(model, [STEPS - 3])
    assert_same_state(model.state, before)
