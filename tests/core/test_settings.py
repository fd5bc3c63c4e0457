import numpy as np
import pytest

from tensortide import StreamingCP
from tensortide.errors import InputError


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
