"""The backend for a device's name."""

from importlib.util import find_spec

from tensortide.backends.cpu import CpuBackend
from tensortide.backends.interface import Backend
from tensortide.errors import DeviceError, InputError


def make_backend(device: str) -> Backend:
    if device == "cpu":
        return CpuBackend()
    if device != "cuda":
        raise InputError(f'device must be "cpu" or "cuda", not {device!r}')
    if find_spec("numba_cuda") is None:
        raise DeviceError('device "cuda" needs the cuda extra: pip install ".[cuda]" in the clone')
    from tensortide.backends.cuda.backend import CudaBackend

    return CudaBackend()
