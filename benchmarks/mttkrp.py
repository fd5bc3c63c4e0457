"""The vector MTTKRP against two numba loops, on one thread.

The plain loop takes the cells as they come. The grouped loop gets every advantage that the vector
kernel has except its instructions: sorted entries, narrow indices and aligned rows.
"""

from collections.abc import Iterator

import numba
import numpy as np

from benchmarks import workloads
from benchmarks.timing import print_table, seconds, take_turns
from tensortide.kernels.mttkrp import mttkrp
from tensortide.kernels.rows import lanes_of, padded
from tensortide.tensor.entries import Entries, gather_entries, group_by_slice

RANK = 16


@numba.njit(fastmath=True)
def plain_loop(
    cells: np.ndarray, values: np.ndarray, b: np.ndarray, c: np.ndarray, out: np.ndarray
) -> None:
    out[:] = 0
    for entry in range(len(values)):
        i, j, k = cells[entry]
        for r in range(out.shape[1]):
            out[i, r] += values[entry] * b[j, r] * c[k, r]


@numba.njit(fastmath=True)
def grouped_loop(
    starts: np.ndarray,
    stops: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    out: np.ndarray,
) -> None:
    out[:] = 0
    for i in range(len(starts)):
        for entry in range(starts[i], stops[i]):
            j, k, value = indices[entry, 0], indices[entry, 1], values[entry]
            for r in range(out.shape[1]):
                out[i, r] += value * b[j, r] * c[k, r]


def mode_seconds(entries: Entries, mode: int) -> dict[str, float]:
    rng, dtype = np.random.default_rng(0), entries.values.dtype
    others = [padded(rng.random((len(rows), RANK)), dtype) for rows in entries.rows]
    plain = others.pop(mode)
    block, sums = group_by_slice(entries, mode)[1:], np.empty(plain.shape)
    shuffled = rng.permutation(len(entries.values))
    cells = np.take(entries.cells[shuffled], [mode, *sorted({0, 1, 2} - {mode})], axis=1)
    values = entries.values[shuffled]
    times = take_turns(
        {
            "plain": lambda: seconds(lambda: plain_loop(cells, values, *others, plain)),
            "grouped": lambda: seconds(lambda: grouped_loop(*block, *others, plain)),
            "vector": lambda: seconds(lambda: mttkrp(*block, tuple(others), lanes_of(sums), sums)),
        }
    )
    np.testing.assert_allclose(sums, plain, rtol=1e-3)
    return times


def rows() -> Iterator[tuple[object, ...]]:
    for workload in (workloads.zipf, workloads.uniform):
        tensor = workload()
        for dtype in ("float32", "float64"):
            entries = gather_entries(*tensor, "sum", dtype)
            modes = [mode_seconds(entries, mode) for mode in range(3)]
            plain, grouped, vector = (
                np.mean([times[name] for times in modes]) * 1e9 / len(entries.values)
                for name in modes[0]
            )
            yield workload.__name__, dtype, plain, grouped, vector, plain / vector, grouped / vector


def main(argv: list[str] | None = None) -> None:
    header = ["Tensor", "Precision", "Plain", "Grouped", "Vector", "Plain ÷", "Grouped ÷"]
    print_table(f"MTTKRP at rank {RANK}, ns per non-zero and mode", header, rows())


if __name__ == "__main__":
    main()
