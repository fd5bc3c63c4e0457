"""Random numbers as pure functions of a key and a counter, so there is no state to keep."""

import numpy as np

from tensortide.kernels.jit import inlined, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


@inlined
def mix(key: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 generator seeded with `key`; also a new key."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def uniform(key: int, counter: int) -> float:
    """A number in [0, 1)."""
    return float(np.uint64(mix(key, counter)) >> np.uint64(11)) * 2.0**-53


@kernel
def fill_uniform(rows: np.ndarray, scales: np.ndarray, seed: int, batch: int, mode: int) -> None:
    """Fill column r of `rows` with numbers in [0, scales[r])."""
    key = mix(mix(mix(seed, 0), batch), mode)
    for i in range(len(rows)):
        for r in range(len(scales)):
            rows[i, r] = scales[r] * uniform(key, i * len(scales) + r)
