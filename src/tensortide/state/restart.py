"""Starting a model over in its own state, which others may be reading."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensortide.state.keys import Rows, TableKey
from tensortide.state.schema import declared_keys, model
from tensortide.state.state import State

_SOLVER_SCHEMAS = ("solvers", "gcp")
_OF_FACTORS = (
    *(model.FACTOR, model.TRANSFORM, model.CARRIES, model.GENERATION, model.MEMBERS),
    *(model.FALLBACK, model.EXTREME, model.EXTREME_CELLS),
)


@contextmanager
def starting_over(state: State) -> Iterator[None]:
    """Forget all that was learnt, for a new solver's first batch. No table ends up shorter."""
    keys, sizes = [*declared_keys(*_SOLVER_SCHEMAS), *_OF_FACTORS], []
    for parts in state.meta, state.arrays:
        for name in [name for name in parts if any(key.matching(name) for key in keys)]:
            del parts[name]
    for name, table in state.tables.items():
        for key in keys:
            if isinstance(key, TableKey) and key.matching(name):
                sizes.append((table, table.size))
                table.drop_before(table.size) if key.rows is Rows.OTHER else table.clear()
    model.BATCHES.set(state, 0)
    yield
    for table, size in sizes:
        table.grow(size)
