from typing import get_args

import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.core.losses import LOSSES, Loss
from tensortide.errors import InputError

CELLS = np.argwhere(np.ones((2, 2, 1)))
NEXT_CELLS = CELLS + np.array([0, 0, 1])


@pytest.mark.parametrize(
    ("loss", "value", "reason"),
    [
        ("gaussian", np.nan, "a number within"),
        ("gaussian", -np.inf, "a number within"),
        ("poisson", -1, "a count from 0"),
        ("poisson-log", np.inf, "a count from 0"),
        ("bernoulli-odds", 2, "0 or 1"),
        ("bernoulli-logit", 0.5, "0 or 1"),
        ("gamma", 0, "above 0"),
        ("beta", -1, "above 0"),
    ],
)
def test_a_value_that_the_loss_cannot_take_changes_nothing(loss, value, reason):
    model = StreamingCP(2, loss=loss, solver="online-gcp").partial_fit(CELLS, np.ones(4))
    before = np.vstack(model.factors)
    with pytest.raises(InputError, match=rf"values\[2\].*{loss}.*{reason}"):
        model.partial_fit(NEXT_CELLS, [1, 1, value, 1])
    np.testing.assert_array_equal(np.vstack(model.factors), before)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_infinity_is_refused_in_half_precision_too(loss):
    with pytest.raises(InputError, match=r"values\[1\] is inf"):
        StreamingCP(loss=loss).partial_fit(CELLS, np.float16([1, np.inf, 1, 1]))


def test_the_table_has_every_loss():
    assert tuple(LOSSES) == get_args(Loss)
