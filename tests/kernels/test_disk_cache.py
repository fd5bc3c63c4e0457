import numba
import pytest

from tensortide.kernels import disk_cache
from tensortide.kernels.disk_cache import source_digest
from tensortide.kernels.jit import kernel

SOURCES = {
    "scores/caller.py": "from tensortide.scores import (\n    callee,\n)\n",
    "scores/callee.py": "from tensortide.limits import LIMIT\n",
    "scores/unrelated.py": "",
    "limits.py": "LIMIT = 1\n",
}


def digest(folder, changed=None):
    for name, text in SOURCES.items():
        path = folder / "tensortide" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "# changed\n" * (name == changed))
    return source_digest(folder / "tensortide/scores/caller.py", folder)


@pytest.mark.parametrize("changed", SOURCES)
def test_a_kernel_is_compiled_again_when_anything_that_it_imports_changes(tmp_path, changed):
    is_same = digest(tmp_path / "before") == digest(tmp_path / "after", changed)
    assert is_same == (changed == "scores/unrelated.py")


def doubled(number):
    return 2 * number


def test_a_kernel_that_came_with_the_package_is_not_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "build"))
    kernel(doubled)(1)
    monkeypatch.setattr(disk_cache, "SHIPPED", next(tmp_path.rglob("*.nbc")).parent)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "user"))
    installed = kernel(doubled)
    assert installed(2) == 4
    assert not installed.stats.cache_misses
    assert not list((tmp_path / "user").rglob("*.nbc"))
