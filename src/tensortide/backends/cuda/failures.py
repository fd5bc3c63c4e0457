"""The errors of numba and NVIDIA's libraries, as a DeviceError."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensortide.errors import DeviceError

# Their classes have no common base, and some are private or exist only beside a driver.
_LIBRARIES = ("cuda.", "numba.cuda.")


@contextmanager
def explaining_failure(entries: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(_LIBRARIES):
            raise
        if "OUT_OF_MEMORY" not in str(error):
            raise DeviceError(f"the GPU failed: {error}") from error
        raise DeviceError(
            f"a batch of {entries:,} entries does not fit in the GPU's memory; "
            'use device "cpu", shorter windows or more workers'
        ) from None
