import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.errors import InputError

CELLS = np.argwhere(np.ones((2, 2, 1)))
NEXT_CELLS = CELLS + np.array([0, 0, 1])


@pytest.mark.parametrize("solver", ["auto", "online-gcp"])
@pytest.mark.parametrize("loss", ["gamma", "beta"])
def test_gamma_and_beta_refuse_absent_cells_that_would_be_zero(loss, solver):
    model = StreamingCP(2, loss=loss, solver=solver)
    with pytest.raises(InputError, match=r'above 0.*leaves out 1 .*missing="unknown"'):
        model.partial_fit(CELLS[1:], np.ones(3))
    model.partial_fit(CELLS, np.ones(4))
    with pytest.raises(InputError, match="leaves out 2 "):
        model.partial_fit(NEXT_CELLS[:2], np.ones(2))
    assert model.shape == (2, 2, 1)
