"""The backend for a device's name."""

from importlib.util import find_spec

from tensortide.errors import DeviceError, InputError
from tensortide.partials.cpu import CpuBackend
from tensortide.partials.interface import Backend


def make_backend(device: str) -> Backend:
    if device == "cpu":
        return CpuBackend()
    if device != "cuda":
        raise InputError(f'device must be "cpu" or "cuda", not {device!r}')
    if find_spec("numba_cuda") is None:
        raise DeviceError('device "cuda" needs the cuda extra: pip install ".[cuda]" in the clone')
    from tensortide.partials.cuda.backend import CudaBackend

    return CudaBackend()
