"""The backend for a device's name."""

from importlib.util import find_spec
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.core.losses import Merge
from tensortide.errors import DeviceError, InputError
from tensortide.tensor.entries import Entries

_NO_EXTRA = 'device "cuda" needs the cuda extra: pip install ".[cuda]" in the clone'


class Device(Backend, Protocol):
    """A backend in this process, which can also sort a batch."""

    def gather(
        self, coords: np.ndarray, values: np.ndarray, merge: Merge, dtype: DTypeLike
    ) -> Entries:
        """As `tensor.entries.gather_entries`."""


def make_backend(device: str) -> Device:
    if device == "cpu":
        return CpuBackend()
    if device != "cuda":
        raise InputError(f'device must be "cpu" or "cuda", not {device!r}')
    if find_spec("numba_cuda") is None:
        raise DeviceError(_NO_EXTRA)
    from numba import cuda

    if not cuda.is_available():
        raise DeviceError('device "cuda" needs an NVIDIA GPU and its driver, and found none')
    try:
        from tensortide.backends.cuda.backend import CudaBackend
    except ModuleNotFoundError:
        raise DeviceError(_NO_EXTRA) from None
    return CudaBackend()
