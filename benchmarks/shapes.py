"""Static CP-ALS against ALTO on orders 3 to 5 and ranks 8 to 64, and the cost of a high rank."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import workloads
from benchmarks.native_peers import Run, alto_als
from benchmarks.static import SWEEPS, ours
from benchmarks.timing import print_table, seconds
from tensortide import StreamingCP

SHAPES = [
    ((2_000_000, 500_000, 1_000), 3, (8, 16)),
    ((40_000, 9_000, 700), 1.5, (32, 64)),
    ((90_000, 7_000, 300, 60), 2, (8, 24, 64)),
    ((30_000, 12_000, 800, 50, 12), 2.5, (8, 32)),
    ((3_100, 1_800, 34_000), 1.6, (32,)),
    ((820, 310_000, 14), 2.9, (50,)),
    ((41_000, 83, 8_600, 38_000), 2.8, (8,)),
    ((32, 710_000, 96_000, 620), 1.3, (32,)),
    ((50, 910_000, 18, 610, 16_000), 2.2, (10,)),
    ((31, 330, 130, 48_000, 510), 2.4, (64,)),
]
"""With the skew of the indices, and the ranks."""

HELD_OUT = [
    ((990, 39_000, 250), 1.2, (64,)),
    ((6_600, 17_000, 7_700), 2.0, (64,)),
    ((41, 370, 48_000, 340_000), 2.8, (32,)),
    ((13, 49_000, 23_000, 13_000), 2.3, (64,)),
    ((45, 760, 5_700, 11_000, 5_600), 1.8, (64,)),
    ((40, 72, 44_000, 43, 12), 1.4, (64,)),
    ((1_300, 430_000, 230), 1.1, (10,)),
    ((360, 39_000, 80_000, 4_900), 1.6, (16,)),
    ((390_000, 17, 28, 64_000, 2_000), 2.6, (8,)),
]
"""Drawn at random, at ranks for which ALTO was specialised. Nothing was tuned on them."""


def rows(shapes: list, alto: Path, non_zeros: int) -> Iterator[list[object]]:
    """Each program has two runs."""
    ratios = []
    for shape, skew, ranks in shapes:
        tensor = workloads.skewed(non_zeros, shape, skew)
        for rank in ranks:
            runs = []
            for dtype in "float32", "float64":
                ours(
                    workloads.Tensor(tensor.coords[:1000] % 100, tensor.values[:1000]), rank, dtype
                )
                runs.append(Run(*map(min, ours(tensor, rank, dtype), ours(tensor, rank, dtype))))
            (narrow, wide), theirs = runs, alto_als(alto, tensor, rank, SWEEPS)
            whole = (theirs.set_up + theirs.solve) / (narrow.set_up + narrow.solve)
            ratios.append([theirs.solve / narrow.solve, theirs.solve / wide.solve, whole])
            name = " × ".join(f"{size:,}" for size in shape)
            yield [name, rank, narrow.solve * 1000 / SWEEPS, *ratios[-1]]
    yield ["Geometric mean", None, None, *map(geometric_mean, zip(*ratios, strict=True))]


def high_ranks() -> Iterator[list[object]]:
    cells = np.random.default_rng(0).integers((300, 200, 10), size=(5000, 3))
    values = np.ones(len(cells))
    for loss in "poisson", "gaussian":
        times = []
        for rank in 128, 512:
            models = (StreamingCP(rank, loss) for _ in range(2))
            times.append(min(seconds(partial(m.partial_fit, cells, values)) for m in models))
        yield [loss, *times, times[1] / times[0]]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alto", type=Path)
    parser.add_argument("--non-zeros", type=int, default=5_000_000)
    options = parser.parse_known_args(argv)[0]
    if options.alto:
        header = ["Shape", "Rank", "ms per sweep", "× ALTO", "In float64", "With set-up"]
        for title, shapes in ("Static CP-ALS", SHAPES), ("Held-out shapes", HELD_OUT):
            print_table(title, header, rows(shapes, options.alto, options.non_zeros))
    header = ["Loss", "Rank 128, s", "Rank 512, s", "Ratio"]
    print_table("A first batch of 5,000 events", header, high_ranks())


if __name__ == "__main__":
    main()
