"""How much memory this process may have."""

import math
import os
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """In bytes: the machine's or the container's. Allocating more may succeed, until it is used."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in map(Path, _CGROUP_LIMITS):
        if path.exists() and (text := path.read_text().strip()) != "max":
            limits.append(int(text))
    return min(limits)
