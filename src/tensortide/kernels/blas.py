"""Keeping BLAS to one thread while we compute. Its idle threads spin, and take time from ours."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

_lock, _limit, _callers = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last of several callers is done."""
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_libraries().limit(limits=1))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


@cache
def _libraries() -> ThreadpoolController:
    # numba calls scipy's copy of BLAS, and would load it only after this search.
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")
