"""Format 1 did not record which events came from a file."""

import numpy as np

from tensortide.state.state import State


def cover_fitted_windows(state: State) -> None:
    """A model that no service has written has all its windows from a file.

    The last may be partial, and nothing tells which of its events the model has.
    """
    if "pipeline" not in state.meta and "windows" in state.tables:
        starts = np.sort(state.tables["windows"].data[:, 0])
        if len(starts) > 1:
            spans = np.column_stack([starts[:-1], starts[:-1], starts[1:] - 1])
            state.arrays["coverage/spans"] = spans
