"""The container that solvers write to and stores read from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensortide.state.table import Table


@dataclass
class State:
    """Named parts of a model, in four kinds that differ in how a store sees a change.

    Nothing that affects a later window may live outside it: a model rebuilt from its state goes
    on exactly as the original would.
    """

    meta: dict[str, Any] = field(default_factory=dict)
    """Small JSON values, stored whole at every commit."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Stored when replaced or removed, so never change one in place."""
    tables: dict[str, Table] = field(default_factory=dict)
    """Stored row by row."""
    ids: list[list[str]] = field(default_factory=list)
    """For each mode but time, the user's id of every row. `state.id_rows` changes them."""

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        """Undo every change but those to the ids, at the cost of a copy of each row written."""
        before = dict(self.meta), dict(self.arrays), dict(self.tables)
        try:
            with ExitStack() as tables:
                for table in self.tables.values():
                    tables.enter_context(table.restored_on_error())
                yield
        except BaseException:
            self.meta, self.arrays, self.tables = before
            raise
