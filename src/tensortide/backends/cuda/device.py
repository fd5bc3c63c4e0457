"""Memory and launches on the GPU."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from tensortide.kernels.cuda.updates import clear

DeviceArray = Any

_THREADS_PER_BLOCK = 256
_MOST_BLOCKS = 2**16


class DeviceBlock(NamedTuple):
    """All slices of a mode, in the runs of `kernels.cuda.reductions`."""

    runs: DeviceArray
    indices: DeviceArray
    values: DeviceArray


def launch(kernel: Any, jobs: int, *arguments: object) -> None:
    if not jobs:
        return
    blocks = min(-(-jobs // _THREADS_PER_BLOCK), _MOST_BLOCKS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")
        kernel[blocks, _THREADS_PER_BLOCK](*arguments)


def zeros(rows: int, columns: int) -> DeviceArray:
    matrix = cuda.device_array((rows, columns), np.float64)
    launch(clear, rows * columns, matrix)
    return matrix
