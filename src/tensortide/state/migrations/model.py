"""Steps for the parts in `schema.model`."""

import numpy as np

from tensortide.state.state import State


def move_extreme_cells_to_arrays(state: State) -> None:
    extremes = state.meta.pop("extremes", {})
    for end, name in enumerate(("low", "high")):
        if name in extremes:
            state.meta[f"extremes/{end}"] = extremes[name]["value"]
            state.arrays[f"extremes/{end}/cells"] = np.array(extremes[name]["cells"], np.int64)
