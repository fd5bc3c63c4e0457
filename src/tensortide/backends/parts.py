"""Computing one partition's share of a pass, and putting the shares together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortide.backends.interface import Reduction, Update
from tensortide.tensor.partitioning import Part


class Share(NamedTuple):
    whole: np.ndarray | None
    """For the whole slices: their sums, or after an update their summary. None if it has none."""
    pieces: np.ndarray | None
    """The sums of the pieces."""


def reduce_part(
    reduction: Reduction, part: Part, others: tuple[np.ndarray, ...], own: np.ndarray
) -> Share:
    return Share(*(reduction.reduce(b, others, own) if len(b.slices) else None for b in part))


def update_part(
    update: Update, part: Part, others: tuple[np.ndarray, ...], own: np.ndarray, prior: np.ndarray
) -> Share:
    """Also overwrites the rows of the part's whole slices in `own`."""
    sums, pieces = reduce_part(update, part, others, own)
    summary = None if sums is None else update.finish(part.whole.slices, sums, own, prior)
    return Share(summary, pieces)


def join_sums(parts: Sequence[Part], shares: Sequence[Share], slices: int) -> np.ndarray:
    """The sums of all slices, from `reduce_part` on every part."""
    columns = next(sums.shape[1] for share in shares for sums in share if sums is not None)
    result = np.zeros((slices, columns))
    for part, share in zip(parts, shares, strict=True):
        if share.whole is not None:
            result[part.whole.slices] = share.whole
    if split := _add_pieces(parts, shares):
        result[split[0]] = split[1]
    return result


def join_update(
    update: Update,
    parts: Sequence[Part],
    shares: Sequence[Share],
    own: np.ndarray,
    prior: np.ndarray,
) -> np.ndarray:
    """Finish the split slices in `own` after `update_part`, and return the mode's summary."""
    summaries = [share.whole for share in shares if share.whole is not None]
    if split := _add_pieces(parts, shares):
        summaries.append(update.finish(*split, own, prior))
    return sum(summaries[1:], summaries[0])


def _add_pieces(
    parts: Sequence[Part], shares: Sequence[Share]
) -> tuple[np.ndarray, np.ndarray] | None:
    pieces = [share.pieces for share in shares if share.pieces is not None]
    if not pieces:
        return None
    slices = np.concatenate([part.pieces.slices for part in parts])
    order = np.argsort(slices, kind="stable")
    split, firsts = np.unique(slices[order], return_index=True)
    return split, np.add.reduceat(np.concatenate(pieces)[order], firsts)
