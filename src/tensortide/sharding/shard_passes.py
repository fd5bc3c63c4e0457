"""A shard's side of a workspace and of a block solver."""

import numpy as np

from tensortide.backends.blocks import solve_block
from tensortide.backends.interface import Backend, Workspace
from tensortide.backends.parts import Share
from tensortide.backends.passes import PASSES
from tensortide.kernels.rows import new_rows
from tensortide.kernels.vectors import LANE
from tensortide.sharding.codec import all_below, convert, require
from tensortide.sharding.messages import Open, RunPass, SetLeadingRows, SetRows, SolveBlock
from tensortide.tensor.entries import Block, Entries


class ShardPasses:
    """The entries of the leading mode's whole slices are one workspace, which updates their rows.
    Those of slices that other shards have too are another, which only gives sums."""

    def __init__(self, entries: Entries, order: Open, backend: Backend) -> None:
        self.nnz, self._dtype, self._leading = entries.nnz, entries.dtype, order.leading
        self._sizes, self._places = [len(rows) for rows in entries.rows], order.places
        require(0 <= order.leading < len(self._sizes), "no such mode")
        require(all_below(order.split, self._sizes[order.leading]), "no such slice")
        is_split = np.zeros(self._sizes[order.leading], bool)
        is_split[order.split] = True
        self._whole, self._pieces = (
            backend.open(_slices(entries, order.leading, chosen)) if chosen.any() else None
            for chosen in (~is_split, is_split)
        )
        self._split_count = int(is_split.sum())
        self._widths: dict[tuple[Workspace, int], int] = {}

    def set_rows(self, order: SetRows, shared: dict[int, np.ndarray]) -> None:
        mode, rows = order.mode, order.rows
        require(0 <= mode < len(self._sizes), "no such mode")
        if rows is None:
            require(mode in shared and mode in self._places, "rows are missing")
            rows, places = shared[mode], self._places[mode]
            require(rows.ndim == 2 and all_below(places, len(rows)), "too few rows")
            if len(places) < len(rows):
                own = new_rows(len(places), rows.shape[1], rows.dtype)
                rows = rows.take(places, axis=0, out=own, mode="clip")
        if mode == self._leading:
            self._set(self._pieces, mode, rows, self._split_count)
            return
        for workspace in filter(None, (self._whole, self._pieces)):
            self._set(workspace, mode, rows, self._sizes[mode])

    def set_leading_rows(self, order: SetLeadingRows) -> None:
        rows, tail, prior = order.rows, order.tail, order.prior
        count = self._sizes[self._leading] - self._split_count
        require(prior is None or (prior.ndim == 2 and len(prior) <= count), "wrong prior")
        if rows is None:
            require(prior is not None, "rows are missing")
            assert prior is not None
            rows = new_rows(count, prior.shape[1], prior.dtype)
            rows[: len(prior)] = prior
            if tail is not None:
                require(tail.shape == rows[len(prior) :].shape, "wrong rows")
                rows[len(prior) :] = tail
        self._set(self._whole, self._leading, rows, count, prior)

    def leading_rows(self) -> np.ndarray | None:
        return self._whole.rows(self._leading) if self._whole else None

    def run(self, order: RunPass) -> Share:
        mode, opened = order.mode, list(filter(None, (self._whole, self._pieces)))
        require(order.name in PASSES, f"this release has no pass {order.name!r}")
        require(0 <= mode < len(self._sizes), "no such mode")
        require(len(self._widths) == len(opened) * len(self._sizes), "rows are missing")
        require(len(set(self._widths.values())) == 1, "rows of different widths")
        step = convert(order.fields, PASSES[order.name])
        if mode != self._leading:
            sums = [workspace.sums(mode, step) for workspace in opened]
            return Share(None, self._compact(sum(sums[1:], sums[0])))
        pieces = self._pieces.sums(mode, step) if self._pieces else None
        if self._whole is None:
            return Share(None, pieces)
        if order.is_update:
            return Share(self._whole.update(mode, step), pieces)
        return Share(self._compact(self._whole.sums(mode, step)), pieces)

    def _set(
        self,
        workspace: Workspace | None,
        mode: int,
        rows: np.ndarray,
        count: int,
        prior: np.ndarray | None = None,
    ) -> None:
        fits = rows.ndim == 2 and len(rows) == count and rows.dtype == self._dtype
        require(workspace and fits and not rows.shape[1] % LANE, "the rows do not fit the shard")
        assert workspace
        workspace.set_rows(mode, rows, prior)
        self._widths[workspace, mode] = rows.shape[1]

    def _compact(self, sums: np.ndarray) -> np.ndarray:
        """In the entries' dtype, in which most of the adding was done, unless they overflow it."""
        try:
            with np.errstate(over="raise"):
                return sums.astype(self._dtype, copy=False)
        except FloatingPointError:
            return sums


def _slices(entries: Entries, mode: int, chosen: np.ndarray) -> Entries:
    """The entries of the slices in this mask. The other modes keep their numbers."""
    if chosen.all():
        return entries
    kept = chosen.take(entries.cells[:, mode])
    cells = entries.cells.compress(kept, axis=0)
    cells[:, mode] = (chosen.cumsum(dtype=np.uint32) - 1).take(cells[:, mode])
    rows = (*entries.rows[:mode], entries.rows[mode][chosen], *entries.rows[mode + 1 :])
    return Entries(rows, cells, entries.values[kept])


def answer_block(order: SolveBlock, shared: dict[int, np.ndarray]) -> tuple[np.ndarray, float]:
    """The rows of the order's slices, and their summary."""
    others, indices, repeats = tuple(shared.values()), order.indices, order.repeats
    require(order.name in PASSES, f"this release has no pass {order.name!r}")
    require(all_below(repeats, indices.size + 1), "wrong values")
    require(order.values.shape == repeats.shape, "wrong values")
    require(others and indices.shape == (repeats.sum(), len(others)), "wrong cells")
    values = order.values.repeat(repeats)
    require(all(map(all_below, indices.T, map(len, others))), "a cell is out of range")
    require(order.starts.shape == order.counts.shape, "wrong slices")
    starts, stops = order.starts.astype(np.int64), order.starts.astype(np.int64) + order.counts
    require(
        all_below(starts, len(values) + 1) and all_below(stops, len(values) + 1), "wrong slices"
    )
    [(width, dtype), *rest] = {(rows.shape[1:], rows.dtype) for rows in others}
    require(not rest and len(width) == 1 and not width[0] % LANE, "wrong rows")
    own = new_rows(len(starts), width[0], dtype)
    block = Block(np.arange(len(starts)), starts, stops, indices.astype(np.uint32), values)
    return own, solve_block(convert(order.fields, PASSES[order.name]), block, others, own)
