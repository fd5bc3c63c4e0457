"""The coordinator's side of a workspace."""

import dataclasses
from typing import Any

import numpy as np

from tensortide.backends.cpu import HeldRows
from tensortide.backends.interface import Reduction, Update
from tensortide.backends.parts import Share
from tensortide.kernels.slice_sums import add_rows
from tensortide.sharding.codec import require
from tensortide.sharding.messages import GetLeadingRows, Open, RunPass, SetLeadingRows, SetRows
from tensortide.sharding.placement import Placement, rows_at
from tensortide.sharding.rounds import Rounds

_Addends = list[tuple[np.ndarray, np.ndarray | None]]
"""Sums from the shards, each after the places where its rows belong."""


class ShardedWorkspace(HeldRows):
    """The shards keep and update the leading mode's whole slices. All other rows are updated here,
    from the shards' sums, and go out again with the next pass."""

    def __init__(self, rounds: Rounds, placement: Placement, batch: int) -> None:
        super().__init__(len(placement.rows))
        self._rounds, self._placement, self._leading = rounds, placement, placement.leading
        self._number = rounds.new_number(self, placement.shards)
        self._changed: set[int] = set()
        self._whole_rows_changed = self._prior_changed = self._is_newer_on_shards = False
        for shard, places in placement.places.items():
            split = places[self._leading].searchsorted(placement.leading_slices[shard][1])
            common = {mode: places[mode].astype(np.uint32) for mode in placement.common_modes}
            rounds.tell(shard, Open(self._number, batch, self._leading, split, common))

    def set_rows(self, mode: int, rows: np.ndarray, prior: np.ndarray | None = None) -> None:
        super().set_rows(mode, rows, prior)
        self._changed.add(mode)
        if mode == self._leading:
            self._whole_rows_changed, self._is_newer_on_shards = True, False
            self._prior_changed |= prior is not None

    def rows(self, mode: int) -> np.ndarray:
        rows = self._rows[mode]
        if mode == self._leading and self._is_newer_on_shards:
            slices = self._placement.leading_slices
            questions = {s: GetLeadingRows(self._number) for s in slices if len(slices[s][0])}
            for shard, own in zip(questions, self._rounds.ask(questions, np.ndarray), strict=True):
                whole = slices[shard][0]
                fits = own.shape == (len(whole), rows.shape[1]) and own.dtype == rows.dtype
                require(fits, "wrong rows")
                _as_items(rows).put(whole, _as_items(own))
            self._is_newer_on_shards = False
        return rows

    def sums(self, mode: int, reduction: Reduction) -> np.ndarray:
        shares = self._run(mode, reduction, is_update=False)
        if mode != self._leading:
            return self._added(mode, shares)
        addends: _Addends = []
        for slices, share in zip(self._placement.leading_slices.values(), shares, strict=True):
            addends += zip(slices, share, strict=True)
        return _add(addends, len(self._rows[mode]))

    def update(self, mode: int, update: Update) -> np.ndarray:
        own, prior, split = self._rows[mode], self._priors[mode], self._placement.split
        shares = self._run(mode, update, is_update=True)
        self._changed.add(mode)
        if mode != self._leading:
            return update.finish(np.arange(len(own)), self._added(mode, shares), own, prior)
        self._is_newer_on_shards = True
        summaries = [share.whole for share in shares if share.whole is not None]
        if len(split):
            pairs = zip(self._placement.leading_slices.values(), shares, strict=True)
            pieces = [(split.searchsorted(slices[1]), share.pieces) for slices, share in pairs]
            summaries.append(update.finish(split, _add(pieces, len(split)), own, prior))
        require(len({summary.shape for summary in summaries}) == 1, "wrong summaries")
        return np.sum(summaries, axis=0)

    def _added(self, mode: int, shares: list[Share]) -> np.ndarray:
        pairs = zip(self._placement.places.values(), shares, strict=True)
        return _add(
            [(places[mode], share.pieces) for places, share in pairs], len(self._rows[mode])
        )

    def _run(self, mode: int, step: Any, is_update: bool) -> list[Share]:
        if self._whole_rows_changed:
            self._send_whole_rows()
        shared = self._send_changed_rows()
        fields = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
        order = RunPass(self._number, mode, type(step).__name__, fields, is_update)
        return self._rounds.ask(dict.fromkeys(self._placement.shards, order), Share, shared)

    def _send_whole_rows(self) -> None:
        rows = self._rows[self._leading]
        prior = self._priors[self._leading] if self._prior_changed else None
        # Solvers mostly start from the prior, which then need not travel twice.
        is_prior = prior is not None and np.array_equal(prior, rows[: len(prior)])
        for shard, (whole, _) in self._placement.leading_slices.items():
            if not len(whole):
                continue
            own = None if prior is None else rows_at(prior, whole)
            if is_prior and own is not None:
                order = SetLeadingRows(self._number, None, rows_at(rows, whole[len(own) :]), own)
            else:
                order = SetLeadingRows(self._number, rows_at(rows, whole), None, own)
            self._rounds.tell(shard, order)
        self._whole_rows_changed = self._prior_changed = False

    def _send_changed_rows(self) -> dict[int, np.ndarray]:
        """Returns those that go to all shards at once."""
        placement = self._placement
        shared = {n: self._rows[n] for n in self._changed if n in placement.common_modes}
        for mode in self._changed:
            for shard, places in placement.places.items():
                own = placement.leading_slices[shard][1] if mode == self._leading else places[mode]
                if len(own):
                    rows = None if mode in shared else rows_at(self._rows[mode], own)
                    self._rounds.tell(shard, SetRows(self._number, mode, rows))
        self._changed.clear()
        return shared


def _add(addends: _Addends, slices: int) -> np.ndarray:
    total = None
    for places, sums in addends:
        if len(places):
            require(sums is not None and sums.ndim == 2 and sums.dtype.kind == "f", "wrong sums")
            assert sums is not None
            total = np.zeros((slices, sums.shape[1])) if total is None else total
            require(sums.shape == (len(places), total.shape[1]), "wrong sums")
            add_rows(total, places, sums)
    assert total is not None
    return total


def _as_items(rows: np.ndarray) -> np.ndarray:
    """A view with each row as one item, which numpy moves several times faster."""
    return rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
