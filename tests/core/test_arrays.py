import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import pyttb
from scipy import sparse
from sklearn.base import clone

from tensortide import StreamingCP
from tensortide.core.arrays import as_cells
from tensortide.errors import InputError

COORDS, VALUES, SHAPE = np.array([[0, 1, 0], [2, 0, 1]]), np.array([3.0, 4.0]), (4, 3, 3)
SPTENSOR = pyttb.sptensor(COORDS, VALUES[:, None], SHAPE)
DENSE = SPTENSOR.full().data
MASKED = np.ma.masked_equal(np.where(DENSE, DENSE, -999), -999)
MORE = np.vstack([COORDS, [1, 1, 1]])


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ((SPTENSOR,), SHAPE),
        ((SPTENSOR.full(),), SHAPE),
        ((DENSE,), SHAPE),
        ((MASKED,), SHAPE),
        ((sparse.coo_array(DENSE),), SHAPE),
        ((SPTENSOR.subs, SPTENSOR.vals), (3, 2, 2)),
        ((SPTENSOR.find(),), (3, 2, 2)),
        ((pd.DataFrame(COORDS, dtype="Int64"), pd.Series(VALUES, dtype="Int64")), (3, 2, 2)),
        ((MORE, np.ma.masked_equal([3, 4, -999], -999)), (3, 2, 2)),
        ((np.ma.array(MORE, mask=[[0] * 3, [0] * 3, [0, 1, 0]]), [3, 4, 9]), (3, 2, 2)),
    ],
)
def test_partial_fit_takes_ordinary_arrays(arguments, shape):
    model = StreamingCP(rank=2).partial_fit(*arguments)
    assert model.shape == shape
    np.testing.assert_allclose(model.predict(MORE), [3, 4, 0], atol=0.1)


def test_a_dense_arrays_zeros_are_readings_if_missing_is_unknown():
    cells = as_cells(np.array([[0, np.nan], [2, 0]]), None, "unknown")
    assert (cells.coords.tolist(), cells.values.tolist()) == ([[0, 0], [1, 0], [1, 1]], [0, 2, 0])


def test_a_gap_in_nullable_coords_is_refused():
    with pytest.raises(InputError, match="coords must be integers"):
        StreamingCP().partial_fit(pd.DataFrame([[0, None]], dtype="Int64"), [1])


def test_a_clone_has_the_settings_and_none_of_the_data():
    model = StreamingCP(rank=2, dtype=np.float64, half_life=3).partial_fit(COORDS, VALUES)
    for original in (model, copy.deepcopy(model)):
        assert (clone(original).settings, clone(original).order) == (model.settings, 0)
    assert clone(model).set_params(rank=3).settings.rank == 3
    with pytest.raises(InputError, match="has seen data"):
        model.set_params(rank=3)


def test_a_pickled_model_goes_on_as_the_original():
    model = StreamingCP(rank=2).partial_fit(COORDS, VALUES)
    other = pickle.loads(pickle.dumps(model))
    for step in range(1, 4):
        model.partial_fit(COORDS + step, VALUES), other.partial_fit(COORDS + step, VALUES)
    np.testing.assert_array_equal(np.vstack(other.factors), np.vstack(model.factors))


def test_a_declared_shape_is_kept_and_changes_nothing_that_is_learnt(tmp_path):
    whole, listed = (StreamingCP(rank=2, half_life=2) for _ in range(2))
    for step in range(3):
        coords = COORDS * [1, 1, 0] + [0, 0, step]
        whole.partial_fit(sparse.coo_array((VALUES, tuple(coords.T)), (9, 9, 99)))
        listed.partial_fit(coords, VALUES)
    whole.save(tmp_path / "model.npz")
    whole = StreamingCP.load(tmp_path / "model.npz")
    assert whole.shape == whole.to_pyttb().shape == (9, 9, 99)
    assert whole.predict([*coords, [8, 8, 98]]).tolist() == [*listed.predict(coords), 0]
