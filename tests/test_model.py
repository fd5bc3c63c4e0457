import numpy as np
import pytest
from scipy import sparse

from tensortide import StreamingCP
from tensortide.errors import InputError

COORDS, VALUES = np.array([[0, 1, 0], [2, 0, 0], [1, 1, 1]]), np.array([1.0, 2.0, 3.0])


def fitted(*batch):
    return StreamingCP(2, solver="dtd").partial_fit(*batch)


@pytest.mark.parametrize(
    "batch",
    [
        (sparse.coo_array((VALUES, COORDS.T)),),
        (COORDS.tolist(), [1, 2, 3]),
        (COORDS.astype(float), VALUES),
        (np.asfortranarray(COORDS, np.uint8), VALUES),
        (COORDS[::-1], VALUES[::-1]),
    ],
)
def test_every_form_of_a_batch_gives_the_same_model(batch):
    np.testing.assert_equal(fitted(*batch).factors, fitted(COORDS, VALUES).factors)


@pytest.mark.parametrize(
    ("coords", "message"),
    [
        ([[0, 0.5, 0]], "one is 0.5"),
        ([[0, np.nan, 0]], "one is nan"),
        (np.array([[0, 2**64 - 1, 0]], np.uint64), "below 2"),
        ([[0, -1, 0]], "count from 0"),
        ([["a", "b", "c"]], "must be integers"),
        ([[0, 0]], "has 2 columns"),
    ],
)
def test_bad_coords_are_refused_and_change_nothing(coords, message):
    model = fitted(COORDS, VALUES)
    with pytest.raises(InputError, match=message):
        model.partial_fit(coords, [1.0])
    with pytest.raises(InputError, match=message):
        model.predict(coords)
    np.testing.assert_equal(model.factors, fitted(COORDS, VALUES).factors)
