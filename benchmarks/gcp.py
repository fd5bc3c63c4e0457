"""online-gcp, and auto for the Bernoulli and log-link losses, against GenTen's OnlineGCP."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial, reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import genten, workloads
from benchmarks.genten import Result
from benchmarks.timing import print_table
from benchmarks.workloads import Tensor
from tensortide import StreamingCP

RANK = 16
GENTEN_COUNTS = {
    "max_iters": genten.EPOCHS,
    "gcp": {
        "gradient_nonzeros": genten.GRADIENT_SAMPLES,
        "gradient_zeros": genten.GRADIENT_SAMPLES,
        "loss_nonzeros": genten.LOSS_SAMPLES,
        "loss_zeros": genten.LOSS_SAMPLES,
        "epoch_steps": genten.EPOCH_STEPS,
        "history_size": genten.HISTORY_SIZE,
    },
}
# f(x, m) = at_zero(m) − x per_unit(m), written out again so that scores owe nothing to the solvers.
_TERMS: dict[str, tuple[Callable, Callable]] = {
    "poisson": (np.positive, lambda m: np.log(m + 1e-10)),
    "poisson-log": (np.exp, np.positive),
    "bernoulli-odds": (np.log1p, lambda m: np.log(m + 1e-10)),
    "bernoulli-logit": (lambda m: np.logaddexp(0, m), np.positive),
}


def exact_loss(tensor: Tensor, factors: list[np.ndarray], loss: str) -> float:
    """Over every cell of the whole tensor, with the final factors."""
    at_zero, per_unit = _TERMS[loss]
    *ids, times = factors = [factor.astype(np.float64) for factor in factors]
    cells = reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), ids)
    given = reduce(np.multiply, (f[i] for f, i in zip(factors, tensor.coords.T, strict=True)))
    zeros = sum(at_zero(cells @ row).sum() for row in times)
    return float(zeros - tensor.values @ per_unit(given.sum(axis=1)))


def ours(tensor: Tensor, rank: int, loss: str, seed: int, **settings: Any) -> Result:
    model = StreamingCP(rank, loss=loss, seed=seed, **settings)  # type: ignore[arg-type]
    first, *steps = tensor.batches()
    model.partial_fit(*first)
    start = time.perf_counter()
    for step in steps:
        model.partial_fit(*step)
    seconds = (time.perf_counter() - start) / len(steps)
    return Result(model.factors, seconds)


def compare(name: str, tensor: Tensor, loss: str, seeds: int) -> Iterator[list[object]]:
    """Medians over seeds, with the programs taking turns."""
    if loss.startswith("bernoulli"):
        tensor = Tensor(tensor.coords, np.ones(len(tensor.values)))
    online = partial(ours, solver="online-gcp")
    programs: dict[str, Callable[..., Result]] = {"auto": ours, "online-gcp": online}
    if loss in ("poisson", "bernoulli-odds") and find_spec("pygenten"):
        programs["online-gcp, GenTen's counts"] = partial(online, **GENTEN_COUNTS)
        programs["GenTen"] = genten.stream
    start = tensor.coords[:, -1] < 16
    for program in (ours, online):
        program(Tensor(tensor.coords[start], tensor.values[start]), RANK, loss, 0)

    runs: dict[str, list[tuple[float, float]]] = {label: [] for label in programs}
    for seed in range(seeds):
        for label, program in programs.items():
            result = program(tensor, RANK, loss, seed)
            runs[label].append((exact_loss(tensor, result.factors, loss), 1000 * result.seconds))
    medians = {label: np.median(figures, axis=0) for label, figures in runs.items()}
    for label, (value, milliseconds) in medians.items():
        ratio = f"{medians['GenTen'][1] / milliseconds:.1f}×" if "GenTen" in medians else None
        yield [name, loss, label, value, milliseconds, ratio]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    names = ["flights", "tails", "bikeshare", "enron", "taxi", "names"]
    parser.add_argument("--tensors", nargs="+", choices=names, default=["flights"])
    parser.add_argument(
        "--losses", nargs="+", choices=_TERMS, default=["bernoulli-odds", "poisson"]
    )
    options, _ = parser.parse_known_args(argv)
    rows = (
        row
        for name in options.tensors
        for loss in options.losses
        for row in compare(name, getattr(workloads, name)(options.data), loss, options.seeds)
    )
    header = ["Tensor", "Loss", "Solver", "Exact loss", "ms per slice", "Speed ÷ GenTen's"]
    print_table(f"Streams at rank {RANK}, median of {options.seeds} seeds", header, rows)


if __name__ == "__main__":
    main()
