"""The errors of CuPy, numba and NVIDIA's libraries, as a DeviceError."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensortide.errors import DeviceError

# Their classes have no common base, and some are private or exist only beside a driver.
_LIBRARIES = ("cupy", "cuda.", "numba.cuda.")
_OUT_OF_MEMORY = ("OutOfMemoryError", "OUT_OF_MEMORY", "cudaErrorMemoryAllocation")


@contextmanager
def explaining_failure(entries: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(_LIBRARIES):
            raise
        if not any(sign in f"{type(error).__name__} {error}" for sign in _OUT_OF_MEMORY):
            raise DeviceError(f"the GPU failed: {error}") from error
        raise DeviceError(
            f"a batch of {entries:,} entries does not fit in the GPU's memory; "
            'use device "cpu", shorter windows or more workers'
        ) from None
