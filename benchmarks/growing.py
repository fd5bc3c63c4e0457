"""DisMASTD's main experiment: every mode grows from 75% to 100% in steps of 5%.

DTD learns what each step adds, while SPLATT decomposes the grown tensor from the start.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.native_peers import splatt_als
from benchmarks.timing import print_table, seconds
from benchmarks.workloads import Tensor
from tensortide import StreamingCP

RANK, FORGETTING, SWEEPS = 10, 0.8, 10


def fit_of(model: StreamingCP, tensor: Tensor) -> float:
    """1 − ‖X − M‖ / ‖X‖ over the whole tensor."""
    factors = [factor.astype(np.float64) for factor in model.factors]
    model_norm = np.prod([factor.T @ factor for factor in factors], axis=0).sum()
    data_norm = tensor.values @ tensor.values
    overlap = tensor.values @ model.predict(tensor.coords)
    return float(1 - np.sqrt((data_norm - 2 * overlap + model_norm) / data_norm))


def steps(tensor: Tensor, splatt: Path | None) -> Iterator[tuple[object, ...]]:
    percent = ((tensor.coords + 1) * 100 / tensor.shape).max(axis=1)
    model = StreamingCP(RANK, solver="dtd", forgetting=FORGETTING, max_iters=SWEEPS, tol=0)
    model.partial_fit(*(array[percent <= 75] for array in tensor))
    for size in range(80, 101, 5):
        added = [array[(percent > size - 5) & (percent <= size)] for array in tensor]
        grown = Tensor(*(array[percent <= size] for array in tensor))
        ours = seconds(partial(model.partial_fit, *added))
        row = f"{size}%", f"{len(added[1]):,}", ours, fit_of(model, grown)
        if splatt:
            run = splatt_als(splatt, grown, RANK, SWEEPS)
            theirs = run.set_up + run.solve
            row += theirs, run.quality, f"{theirs / ours:.1f}×"
        yield row


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splatt", type=Path)
    splatt = parser.parse_known_args(argv)[0].splatt
    header = ["Size", "New non-zeros", "DTD s", "DTD fit"]
    header += ["SPLATT s", "SPLATT fit", "SPLATT ÷ DTD"] if splatt else []
    print_table("Growing communities", header, steps(workloads.communities(RANK), splatt))


if __name__ == "__main__":
    main()
