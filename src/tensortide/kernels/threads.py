"""One pool of threads for all kernels."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

PIECE = 2**19
"""The length of a piece for `in_pieces`, where the work only reads each number once."""

_CGROUP_LIMIT = Path("/sys/fs/cgroup/cpu.max")


@cache
def thread_count() -> int:
    """NUMBA_NUM_THREADS if set, else the cores that this process and its container may use."""
    cores: int = numba.config.NUMBA_NUM_THREADS
    if "NUMBA_NUM_THREADS" in os.environ or not _CGROUP_LIMIT.exists():
        return cores
    quota, period = _CGROUP_LIMIT.read_text().split()
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), "tensortide")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
    """The result of each job, in order. `work` must not call this again."""
    if len(jobs) <= 1 or thread_count() == 1:
        return [work(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    waiting = enumerate(jobs)

    def drain() -> None:
        for number, job in waiting:
            results[number] = work(job)

    helpers = [_pool().submit(drain) for _ in range(min(thread_count(), len(jobs)) - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def in_pieces(
    work: Callable[..., _Result], length: int, split: Sequence[np.ndarray], *shared: Any
) -> list[_Result]:
    """Call `work(*split, *shared)`, in parallel on pieces of the arrays in `split` if long."""
    if len(split[0]) <= length:
        return [work(*split, *shared)]
    pieces = spans(len(split[0]), length)
    return in_parallel(lambda piece: work(*(array[piece] for array in split), *shared), pieces)


def spans(count: int, length: int) -> list[slice]:
    """`range(count)` in pieces. They do not depend on the thread count, so neither do sums."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]
