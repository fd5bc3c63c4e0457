"""Which events of the source topics a model has yet to learn."""

from collections.abc import Iterable, Sequence

import numpy as np

from tensortide.state.keys import HasMeta
from tensortide.state.schema.events import COUNTS, Counts
from tensortide.state.schema.pipeline import CHECKPOINT, WAITING, Checkpoint
from tensortide.state.state import State


def covered(ranges: Iterable[Sequence[int]], offsets: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A mask of one source's events, given in the order of their offsets, that a range names."""
    mask = np.zeros(len(offsets), bool)
    for _, first, last, oldest, newest, *_ in ranges if len(offsets) else ():
        if first <= offsets[-1] and last >= offsets[0]:
            inside = slice(offsets.searchsorted(first), offsets.searchsorted(last, "right"))
            mask[inside] |= (starts[inside] >= oldest) & (starts[inside] <= newest)
    return mask


def unsettled(
    state: State, sources: np.ndarray, offsets: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """A mask of the events that are neither applied nor rejected. A source's come in order."""
    cursors, waiting = CHECKPOINT.get(state, Checkpoint("")).cursors, WAITING.find(state)
    mask = np.ones(len(sources), bool)
    order = np.argsort(sources, kind="stable")
    bounds = sources.take(order).searchsorted(np.arange(len(cursors) + 1))
    for source in np.flatnonzero(np.diff(bounds)).tolist():
        own = order[bounds[source] : bounds[source + 1]]
        taken = own[offsets[own] < cursors[source].position.offset]
        ranges = [] if waiting is None else waiting[waiting[:, 0] == source].tolist()
        mask[taken] = covered(ranges, offsets[taken], starts[taken])
    return mask


def settled_count(model: HasMeta) -> int:
    counts = COUNTS.get(model, Counts())
    return counts.events + counts.rejected
