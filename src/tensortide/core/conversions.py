"""Factors in the forms of other tensor libraries, which have to be installed."""

from typing import Any

import numpy as np


def to_pyttb(factors: list[np.ndarray]) -> Any:
    """A `pyttb.ktensor` with weights of 1."""
    import pyttb

    return pyttb.ktensor([np.asfortranarray(factor, np.float64) for factor in factors])


def to_tensorly(factors: list[np.ndarray]) -> Any:
    """A `tensorly.cp_tensor.CPTensor` with weights of 1, on TensorLy's current backend."""
    import tensorly

    return tensorly.cp_tensor.CPTensor((None, [tensorly.tensor(factor) for factor in factors]))
