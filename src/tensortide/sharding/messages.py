"""What a shard is told and what it answers.

Batches and workspaces are known by numbers that the coordinator gives them. Slice numbers are the
shard's own.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from tensortide.ingest.events.merging import Merging
from tensortide.sharding.texts import Texts
from tensortide.tensor.entries import Entries


class Order(msgspec.Struct, tag=True):
    """Something for a shard to do."""


class ListIds(Order):
    """Answered by a `Census`."""


class Census(NamedTuple):
    ids: list[Texts]
    """For each mode but time. An id may be listed twice."""
    starts: list[tuple[int, int, int]]
    """A window's start, a routing's checksum, and the events that came with the two."""
    buckets: np.ndarray
    """As `BucketLoad.events`."""


class MergeEvents(Order):
    """Make the events a batch, and their times another where they count. Answered by its nnz."""

    batch: int
    times: int
    rows: list[np.ndarray]
    """The factor row of each id of the census, and last that of each of its starts."""
    merging: Merging


class FindSources(Order):
    """Answered by `first_sources`."""

    cells: np.ndarray


class Load(Order):
    batch: int
    entries: Entries


class Call(Order):
    """Answered by the result of an entry function."""

    batch: int
    function: tuple[str, str]
    args: list[Any]


class Revalue(Order):
    batch: int
    call: Call
    dtype: str


class Open(Order):
    workspace: int
    batch: int
    leading: int
    """The mode whose rows the shard updates itself, but for those of its `split` slices."""
    split: np.ndarray
    places: dict[int, np.ndarray]
    """For each mode whose rows go to all shards at once, where this one's are among them."""


class SetRows(Order):
    """Of a mode that is not the leading one, or else of its split slices."""

    workspace: int
    mode: int
    rows: np.ndarray | None
    """None if they are in the round's `SharedRows`."""


class SetLeadingRows(Order):
    """Of the slices that are whole."""

    workspace: int
    rows: np.ndarray | None
    """None stands for the prior, and zeros where that ends."""
    tail: np.ndarray | None
    """The last rows, in place of those zeros."""
    prior: np.ndarray | None


class GetLeadingRows(Order):
    workspace: int


class RunPass(Order):
    """Answered by a `Share`, whose `pieces` are all the sums if the mode is not the leading one."""

    workspace: int
    mode: int
    name: str
    fields: dict[str, Any]
    is_update: bool


class SolveBlock(Order):
    """Answered by the slices' rows and their summary. The other rows are in `SharedRows`."""

    name: str
    fields: dict[str, Any]
    starts: np.ndarray
    counts: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    repeats: np.ndarray
    """How many entries in a row have each of the values."""


class Forget(Order):
    number: int


AnyOrder = (
    ListIds
    | MergeEvents
    | FindSources
    | Load
    | Call
    | Revalue
    | Open
    | SetRows
    | SetLeadingRows
    | GetLeadingRows
    | RunPass
    | SolveBlock
    | Forget
)


class Request(msgspec.Struct):
    """One shard's part of a round. Only the last of the orders is answered."""

    attempt: int
    """Random, and the same for all rounds of one attempt at a window."""
    number: int
    previous: int
    """The number of the last round that this shard had part in, or 0."""
    orders: list[AnyOrder]


class SharedRows(msgspec.Struct):
    attempt: int
    number: int
    rows: dict[int, np.ndarray]
    """By mode."""


class Reply(msgspec.Struct):
    attempt: int
    number: int
    answer: Any = None
    is_lost: bool = False
    """The shard has missed a round."""
