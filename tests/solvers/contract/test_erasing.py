"""Every solver forgets the rows that are erased, and takes new ids in them."""

import numpy as np
import pytest

from support.solver_cases import (
    IDS,
    STEPS,
    cells,
    clone,
    error,
    every_solver,
    feed,
    new_model,
    trained,
    window,
)
from support.states import assert_same_state, copy_state
from tensortide.errors import InputError
from tensortide.forecast.cells import forecast_coords
from tensortide.state.keys import ArrayKey, TableKey
from tensortide.state.mode_parts import records_naming, tables_of
from tensortide.state.schema import declared_keys
from tensortide.state.schema.forecast import HISTORY_VALUES
from tensortide.state.schema.solvers import GRAM, MASSES

PAST = np.vstack([cells(step) for step in range(STEPS)])


def stored_matrices(state):
    for kind, names in (TableKey, state.tables), (ArrayKey, state.arrays):
        keys = [key for key in declared_keys() if isinstance(key, kind)]
        yield from filter(None, (key.matching(name) for key in keys for name in names))


@pytest.mark.parametrize("mode", [0, 1])
@every_solver
def test_nothing_stored_names_an_erased_row_and_the_others_stay(case, mode):
    model, rows = trained(case), np.array([0, 3, 4])
    others = PAST[~np.isin(PAST[:, mode], rows)]
    expected, state = model.predict(others), model.state
    model.erase(mode, rows)
    assert not any(key.get(state).read(rows).any() for key in tables_of(state, mode))
    for key in stored_matrices(state):
        assert not len(records_naming(state, key, mode, rows)), key.name
    np.testing.assert_allclose(model.predict(others), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("half_life", [None, 4])
def test_grams_and_masses_are_those_of_the_rows_that_are_left(half_life):
    gaussian, poisson = (trained(case, half_life=half_life) for case in ("gaussian", "poisson"))
    for model in gaussian, poisson:
        model.erase(0, [1, 2, 7])
    for mode, rows in enumerate(gaussian.factors):
        stored = GRAM.at(mode=mode).get(gaussian.state)[:2, :2]
        np.testing.assert_allclose(stored, rows.T @ rows, rtol=1e-4, atol=1e-6)
    users, _, times = poisson.factors
    np.testing.assert_allclose(users.sum(axis=0), 1, rtol=1e-4)
    weights = 0.5 ** (np.arange(STEPS)[::-1] / (half_life or np.inf))
    np.testing.assert_allclose(MASSES.get(poisson.state), [weights @ times] * 3, rtol=1e-2)


@pytest.mark.parametrize("late", [False, True])
@every_solver
def test_a_new_id_in_an_erased_row_starts_as_in_a_new_row(case, late):
    reusing, last = trained(case), IDS - 1
    reusing.erase(0, [last])
    growing = clone(reusing)
    for step in range(STEPS - late, STEPS + 4):
        coords, values = window(reusing, step)
        reusing.partial_fit(coords, values)
        coords[coords[:, 0] == last, 0] = IDS
        growing.partial_fit(coords, values)
    coords = cells(step)
    found = reusing.predict(coords)
    coords[coords[:, 0] == last, 0] = IDS
    np.testing.assert_allclose(found, growing.predict(coords), rtol=1e-3, atol=1e-3)


@every_solver
def test_a_stream_goes_on_through_ids_that_all_come_and_go(case):
    model = trained(case)
    for step in range(STEPS, 2 * STEPS):
        model.erase(0, np.arange(step % 4 * 3, step % 4 * 3 + 3))
        feed(model, [step])
    model.erase(0, np.arange(IDS))
    feed(model, range(2 * STEPS, 3 * STEPS))
    assert model.shape[0] == IDS
    assert error(model, 3 * STEPS - 1) < 0.45


@pytest.mark.parametrize("case", ["dtd", "gaussian", "poisson"])
def test_a_component_that_was_one_ids_own_goes_with_it(case):
    model = new_model(case)
    shared = [(user, item, 5) for user in range(4) for item in range(3)]
    own = [(4, item, 9) for item in range(3, 6)]
    entries = np.array([(*ids, step, value) for step in range(3) for *ids, value in shared + own])
    entries[entries[:, 0] == 4, 3] *= np.repeat([1, 3, 0], 3)
    model.partial_fit(entries[:, :3], entries[:, 3])
    theirs = np.abs(model.factors[0][4]).argmax()
    model.erase(0, [4])
    items = model.factors[1][:, theirs]
    assert not model.factors[2][:, theirs].any()
    assert np.abs(items[3:]).sum() <= 0.8 * np.abs(items).sum()
    assert model.predict([[0, 0, 2]]) == pytest.approx(5, rel=0.01)


@every_solver
def test_a_store_sees_the_erasure_and_writes_little_else(case):
    model = trained(case)
    before = copy_state(model.state)
    for table in model.state.tables.values():
        table.take_changes()
    model.erase(1, [5])
    for name, table in model.state.tables.items():
        marked = table.take_changes()
        unmarked = np.setdiff1d(np.arange(table.first, table.size), marked)
        np.testing.assert_array_equal(table.read(unmarked), before.tables[name].read(unmarked))
        # A tracked cell has a column, not a row, and each partner's history is rewritten.
        if name != HISTORY_VALUES.name and not name.startswith("implicit/"):
            assert len(marked) <= 1.5 * len(table.data) / IDS, name


def test_a_new_id_is_not_forecast_from_the_past_of_the_one_before_it():
    model = trained("poisson")
    model.erase(0, [0])
    coords, values = window(model, STEPS)
    given = (coords[:, 0] > 0) | (coords[:, 1] == 1)
    model.partial_fit(np.vstack([coords[given], [0, 1, STEPS]]), np.append(values[given], 1))
    new, old = forecast_coords(model, np.array([[0, 0, STEPS + 1], [2, 0, STEPS + 1]]))
    assert 0 <= new < 0.1 * old


def test_rows_that_are_not_held_are_ignored_and_others_refused():
    model = trained("poisson")
    model.erase(0, [])
    model.erase(0, [IDS, 10**12])
    for mode, rows in (2, [0]), (-1, [0]), (0, [-1]), (0, [0.5]), (0, ["a"]):
        with pytest.raises(InputError):
            model.erase(mode, rows)
    assert_same_state(model.state, trained("poisson").state)
