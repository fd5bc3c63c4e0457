import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.errors import InputError

CELLS = np.argwhere(np.ones((2, 2, 1)))


@pytest.mark.parametrize("index", [200_000_000, 2**63 - 1, 2**63, 2**64 - 1])
def test_an_index_past_the_limit_changes_nothing(index):
    model = StreamingCP(2).partial_fit(CELLS, np.ones(4))
    with pytest.raises(InputError, match=r"past the limit|below 2\*\*63"):
        model.partial_fit(np.array([[0, 0, 1], [index, 0, 1]], np.uint64), [1, 1])
    assert model.shape == (2, 2, 1)
