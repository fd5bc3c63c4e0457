"""Where compiled kernels are kept between runs.

numba's own index of compiled versions has two faults that would run the wrong code. It notices
changes only to a kernel's own file, not to what the kernel calls, and processes that compile at the
same time, as the services do, can file different versions under one number.

The folder `compiled` has those that were compiled when the package was built.
"""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGES = Path(__file__).parents[2]
SHIPPED = Path(__file__).with_name("compiled")
_IMPORT = re.compile(r"^from (tensortide[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = source_digest(Path(function.__code__.co_filename))
        self._cache_file = _FilesNamedByContent(self.cache_path, self._impl.filename_base, stamp)


class _FilesNamedByContent(IndexDataCacheFile):
    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        name = self._name(key)
        try:
            # An absolute path takes the place of the cache's folder.
            return self._load_data(SHIPPED / name if (SHIPPED / name).exists() else name)
        except FileNotFoundError:
            return None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((key, self._source_stamp, self._version)).encode())
        return self._data_name(int(digest.hexdigest()[:16], 16))


@cache
def source_digest(source: Path, packages: Path = _PACKAGES) -> str:
    """A digest of a file and all of ours that it imports, whose functions a kernel may call."""
    reached, waiting = {source}, [source]
    while waiting:
        new = _imported(waiting.pop(), packages) - reached
        reached |= new
        waiting += new
    return hashlib.sha256(b"".join(sorted(map(_content, reached)))).hexdigest()


@cache
def _content(source: Path) -> bytes:
    return source.read_bytes()


@cache
def _imported(source: Path, packages: Path) -> frozenset[Path]:
    candidates = []
    for module, names in _IMPORT.findall(_content(source).decode()):
        path = packages.joinpath(*module.split("."))
        candidates += [path.with_suffix(".py"), path / "__init__.py"]
        candidates += [path / f"{name}.py" for name in re.findall(r"\w+", names)]
    return frozenset(filter(Path.is_file, candidates))
