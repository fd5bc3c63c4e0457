"""Keeping the memory that one window has freed for the next.

glibc gives a large array's pages back at once, and faulting them in again costs more than most
passes over them do.
"""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext

from tensortide_services.runtime.service import Service

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
# The pad is the size of a thread's heap, which is unmapped if less is asked for.
_OPTIONS = {_M_TRIM_THRESHOLD: 2**31 - 1, _M_TOP_PAD: 2**26, _M_MMAP_MAX: 0}
_SECONDS_KEPT = 60


def keeping_freed_memory(service: Service) -> AbstractContextManager[object]:
    """For the whole process. What is free goes back to the system once a minute."""
    if platform.libc_ver()[0] != "glibc":
        return nullcontext()
    libc = ctypes.CDLL(None)
    for option, value in _OPTIONS.items():
        libc.mallopt(option, value)
    return service.every(_SECONDS_KEPT, lambda: libc.malloc_trim(ctypes.c_size_t(0)))
