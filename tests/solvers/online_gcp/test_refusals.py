import numpy as np
import pytest

from tensortide import StreamingCP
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


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"solver": "dtd", "loss": "poisson"}, "needs loss"),
        ({"solver": "dtd", "half_life": 5}, "no half_life"),
        ({"gcp": {"epoch_steps": 5}}, 'not of "auto"'),
        ({"solver": "online-gcp", "gcp": {"rate": 1}}, "unknown field `rate`"),
        ({"solver": "online-gcp", "gcp": {"gradient_zeros": 0}}, "gcp.gradient_zeros"),
        ({"solver": "online-gcp", "gcp": {"time_rate": np.nan}}, "gcp.time_rate"),
        ({"half_life": np.inf}, "half_life"),
        ({"seed": 2**64}, "seed"),
    ],
)
def test_settings_without_a_meaning_are_refused_by_name(settings, reason):
    with pytest.raises(InputError, match=reason):
        StreamingCP(**settings)


@pytest.mark.parametrize("dtype", [np.float64, np.dtype("float64"), "float64"])
def test_dtype_may_be_given_as_numpy_gives_it(dtype):
    assert StreamingCP(dtype=dtype).settings.dtype == "float64"


@pytest.mark.parametrize("index", [200_000_000, 2**63 - 1, 2**63, 2**64 - 1])
def test_an_index_past_the_limit_changes_nothing(index):
    model = StreamingCP(2).partial_fit(CELLS, np.ones(4))
    with pytest.raises(InputError, match=r"past the limit|below 2\*\*63"):
        model.partial_fit(np.array([[0, 0, 1], [index, 0, 1]], np.uint64), [1, 1])
    assert model.shape == (2, 2, 1)
