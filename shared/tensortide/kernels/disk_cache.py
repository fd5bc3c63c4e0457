"""Where compiled kernels are kept between runs.

numba's own index of compiled versions has two faults that would run the wrong code. It notices
changes only to a kernel's own file, not to what the kernel calls, and processes that compile at the
same time, as the services do, can file different versions under one number.
"""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), _shared_sources()
        self._cache_file = _FilesNamedByContent(self.cache_path, self._impl.filename_base, stamp)


class _FilesNamedByContent(IndexDataCacheFile):
    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except FileNotFoundError:
            return None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((key, self._source_stamp, self._version)).encode())
        return self._data_name(int(digest.hexdigest()[:16], 16))


@cache
def _shared_sources() -> str:
    """A digest of the files whose functions and constants kernels may use."""
    kernels = Path(__file__).parent
    paths = [*sorted(kernels.glob("*.py")), kernels.parent / "limits.py"]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
