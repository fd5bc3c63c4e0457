"""What may be asked of a batch's entries without knowing where they are."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tensortide.backends.blocks import BlockSolver
from tensortide.backends.interface import Backend, Workspace
from tensortide.tensor.entries import Entries

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Batch(Protocol):
    """Checked and merged entries: `Entries` in this process, or those of several shards.

    Every `function` is an `entry_function`, and takes its arguments by position. Each cell is on
    one shard, but a slice may be on several.
    """

    @property
    def rows(self) -> tuple[np.ndarray, ...]:
        """As `Entries.rows`."""

    @property
    def nnz(self) -> int:
        """The number of entries."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def block_solver(self) -> BlockSolver | None:
        """One that works where the entries are, if that is not this process."""

    def open(self, backend: Backend) -> Workspace:
        """`backend` computes on entries that are in this process."""

    def add_up(
        self,
        function: Callable[Concatenate[Entries, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """The sum of the shards' results, part by part."""

    def collect(
        self,
        function: Callable[Concatenate[Entries, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """Each shard's result. Its slice numbers are its own, so it should name cells by coords."""

    def revalued(
        self,
        function: Callable[Concatenate[Entries, Arguments], np.ndarray],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> "Batch":
        """The same cells with the values that `function` returns, in the same dtype."""

    def astype(self, dtype: DTypeLike) -> "Batch": ...

    def fetch(self) -> Entries:
        """All entries, brought into this process. A second call costs nothing."""

    def beside(self, entries: Entries) -> "Batch":
        """Other entries, moved to where these are."""
