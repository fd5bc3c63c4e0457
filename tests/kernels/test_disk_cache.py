import pytest

from tensortide.kernels.disk_cache import source_digest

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
