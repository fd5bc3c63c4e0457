"""The matricised tensor times Khatri-Rao product, and model values at given cells."""

import numpy as np

from tensortide.kernels.jit import kernel
from tensortide.kernels.rows import Lanes
from tensortide.kernels.vectors import load, prefetch_ahead, product, store, total, widen, zeros

# Entries are added in the rows' dtype for this long, and such runs in float64. Long slices stay
# accurate, and a slice that is split between runs gives the same sum as a whole one.
RUN = 256


@kernel
def mttkrp(
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: tuple[np.ndarray, ...],
    lanes: Lanes,
    sums: np.ndarray,
) -> None:
    """sums[i] = Σ values[e] Π_k others[k][indices[e, k]], over e from starts[i] to stops[i].

    There may be several tiles of `starts` and `stops`, one after another, whose sums are added.
    """
    for tile in range(0, len(starts), max(len(sums), 1)):
        for i in range(len(sums)):
            if not tile:
                store(sums, i, 0, zeros(sums, lanes))
            run, stop = starts[np.uint64(tile + i)], stops[np.uint64(tile + i)]
            while run < stop:
                run_sum = zeros(values, lanes)
                for entry in range(run, min(run + RUN, stop)):
                    prefetch_ahead(others, indices, entry, lanes)
                    run_sum += values[np.uint64(entry)] * product(others, indices, entry, lanes)
                store(sums, i, 0, load(sums, i, 0, lanes) + widen(run_sum))
                run += RUN


@kernel
def model_values(cells: np.ndarray, rows: tuple[np.ndarray, ...], lanes: Lanes) -> np.ndarray:
    """[[rows]] at each of the uint32 cells (count, order), in float64."""
    result = np.empty(len(cells))
    for entry in range(len(cells)):
        prefetch_ahead(rows, cells, entry, lanes)
        result[entry] = total(widen(product(rows, cells, entry, lanes)))
    return result
