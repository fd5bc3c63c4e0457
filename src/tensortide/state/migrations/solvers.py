"""Steps for what the solvers store."""

import re

import numpy as np

from tensortide.state.state import State
from tensortide.state.table import Table


def join_replay_buffers(state: State) -> None:
    """Format 1 had a table of recent entries for completion, and else two arrays for each batch."""
    batches = []
    if (table := state.tables.pop("completion/recent", None)) is not None:
        batches.append((table.data[:, :-1], table.data[:, -1]))
    if (held := state.meta.pop("recent", None)) is not None:
        state.meta["replay/first_step"] = held["step"]
        batches += [
            (state.arrays.pop(f"recent/{n}/coords"), state.arrays.pop(f"recent/{n}/values"))
            for n in range(held["first"], held["stop"])
        ]
    records = [
        np.column_stack([coords, np.full(len(coords), batch), _bits(values)]).astype(np.int32)
        for batch, (coords, values) in enumerate(batches)
    ]
    if records:
        state.tables["replay/entries"] = Table.of(np.ascontiguousarray(np.vstack(records)))


def narrow_grams(state: State) -> None:
    """Format 1 padded the Grams of float32 rows to a multiple of 16 columns, not of 8."""
    for name, gram in state.arrays.items():
        if re.fullmatch(r"factor/\d+/(gram|retired)|gaussian/aged_gram", name):
            width = -(-state.meta["settings"]["rank"] // 8) * 8
            state.arrays[name] = gram[:width, :width].copy()


def _bits(values: np.ndarray) -> np.ndarray:
    return values.copy().view(np.int32).reshape(len(values), values.itemsize // 4)
