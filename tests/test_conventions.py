import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"


@cache
def nodes():
    return [
        (path.relative_to(SOURCE).as_posix(), node)
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
    ]


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, node in nodes():
        if isinstance(node, ast.ClassDef):
            homes[node.name.lstrip("_")].append(path)
    assert "StreamingCP" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_the_state_is_reached_only_through_typed_keys():
    readers = {
        path
        for path, node in nodes()
        if isinstance(node, ast.Attribute) and node.attr in ("meta", "arrays", "tables")
    }
    assert "tensortide/state/keys.py" in readers
    # A polars expression has a `meta` of its own.
    allowed = ("tensortide/state/", "tensortide/store/", "tensortide/ingest/mapping/expression.py")
    assert not [path for path in readers if not path.startswith(allowed)]
