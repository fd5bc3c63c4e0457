"""Finding the parts of a state that belong to a mode, by what the schema declares of them."""

from collections.abc import Iterator
from functools import cache

from tensortide.state.keys import ArrayKey, Rows, TableKey
from tensortide.state.schema import declared_keys
from tensortide.state.schema.model import ORDER
from tensortide.state.state import State


def tables_of(state: State, mode: int) -> Iterator[TableKey]:
    """Those that have a row for each row of the mode's factor."""
    is_time = mode == ORDER.get(state) - 1
    for name in list(state.tables):
        key = _declared(name, TableKey)
        if isinstance(key, TableKey) and (
            (key.rows is Rows.OF_MODE and key.fields["mode"] == mode)
            or (key.rows is Rows.OF_TIME and is_time)
        ):
            yield key


@cache
def _declared(name: str, kind: type) -> TableKey | ArrayKey | None:
    keys = (key for key in declared_keys() if isinstance(key, TableKey | ArrayKey))
    return next(filter(None, (key.matching(name) for key in keys if isinstance(key, kind))), None)
