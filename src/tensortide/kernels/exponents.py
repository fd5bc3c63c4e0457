"""Counting floats by their binary exponent."""

import numpy as np

from tensortide.kernels.jit import kernel


@kernel
def count_exponents(bits: np.ndarray, mantissa: int, exponents: int) -> np.ndarray:
    """`bits` are floats seen as signed integers. Zeros have exponent 0."""
    # Neighbours tend to share an exponent, and would wait for each other on a single counter.
    counts = np.zeros((4, exponents), np.int64)
    for i in range(len(bits)):
        counts[i & 3, (bits[i] >> mantissa) & (exponents - 1)] += 1
    return counts[0] + counts[1] + counts[2] + counts[3]
