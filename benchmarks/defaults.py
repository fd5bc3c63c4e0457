"""The default Poisson and Gaussian solvers against static fits, GenTen's streams and ALTO."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks import genten, workloads
from benchmarks.native_peers import alto_apr
from benchmarks.timing import print_table
from benchmarks.workloads import Tensor
from tensortide import StreamingCP
from tensortide.kernels.mttkrp import model_values
from tensortide.kernels.rows import lanes_of, padded

Factors = list[np.ndarray]
ALTO_ITERATIONS = 50


class Case(NamedTuple):
    name: str
    tensor: Tensor
    truth: Factors | None = None
    seeds: int = 5
    peers: bool = False

    @property
    def rank(self) -> int:
        return self.truth[0].shape[1] if self.truth else 16


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--alto", type=Path)
    options = parser.parse_known_args(argv)[0]
    flights, tails = (
        Case(load.__name__, load(options.data), peers=True)
        for load in (workloads.flights, workloads.tails)
    )
    planted = Case("planted", *workloads.planted(), peers=True)
    others = [
        Case("movielens", workloads.movielens(options.data, days=30)),
        Case("bikeshare", workloads.bikeshare(options.data)),
        Case("enron", workloads.enron(options.data)),
        Case("taxi", workloads.taxi(options.data), seeds=1),
        Case("names", workloads.names(options.data), seeds=1),
    ]
    header = ["data", "seeds", "measure", "ours", "from one step", "GenTen"]
    header += ["our ms per slice", "GenTen's", "times faster"]
    for loss, synthetic in (("poisson", planted), ("gaussian", dense())):
        rows = (stream_row(case, loss) for case in (flights, tails, synthetic, *others))
        print_table(f"Default {loss} stream, after a first batch of 10 steps", header, rows)
    if options.alto:
        header = ["data", "ALTO's loss", "our loss", "ALTO's seconds", "ours", "times faster"]
        rows = static_rows(options.alto, [flights, tails, planted])
        print_table(f"Static Poisson against {ALTO_ITERATIONS} iterations of CP-APR", header, rows)


def dense(seed: int = 0) -> Case:
    """300 × 300 × 200 from uniform factors of rank 20, with Gaussian noise of deviation 0.2."""
    rng = np.random.default_rng(seed)
    factors = [rng.random((size, 20)) for size in (300, 300, 200)]
    values = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    values += rng.normal(0, 0.2, values.shape)
    return Case("dense", Tensor(np.argwhere(np.ones(values.shape)), values.ravel()), factors, 1)


def stream_row(case: Case, loss: str) -> list[object]:
    measure, score = scorer(case, loss)
    warm, cold = ([*case.tensor.batches(first)] for first in (10, 1))
    from_one_step = [stream(cold, case.rank, loss, seed) for seed in range(case.seeds)]
    ours = [stream(warm, case.rank, loss, seed) for seed in range(case.seeds)]
    scores = [median(score(run.factors) for run in runs) for runs in (ours, from_one_step)]
    row: list[object] = [case.name, case.seeds, measure, *scores]
    seconds = median(run.seconds for run in ours)
    if not (case.peers and find_spec("pygenten")):
        return [*row, None, 1e3 * seconds, None, None]
    # OnlineGCP takes up to a minute a run.
    seeds = range(case.seeds if loss == "gaussian" else 1)
    tuning = genten.FOR_TAILS if case.name == "tails" else genten.USUAL
    theirs = [genten.stream(case.tensor, case.rank, loss, seed, tuning=tuning) for seed in seeds]
    their_score = median(score(run.factors) for run in theirs)
    their_seconds = median(run.seconds for run in theirs)
    return [*row, their_score, 1e3 * seconds, 1e3 * their_seconds, their_seconds / seconds]


def stream(batches: list[Tensor], rank: int, loss: str, seed: int) -> genten.Result:
    """The time is the mean over all batches but the first, searches included."""
    model = StreamingCP(rank, loss=loss, seed=seed).partial_fit(*batches[0])
    start = time.perf_counter()
    for batch in batches[1:]:
        model.partial_fit(*batch)
    seconds = (time.perf_counter() - start) / (len(batches) - 1)
    return genten.Result(model.factors, seconds)


def static_rows(alto: Path, cases: list[Case]) -> Iterator[list[object]]:
    for case in cases:
        theirs = alto_apr(alto, case.tensor, case.rank, ALTO_ITERATIONS)
        losses, times = [], []
        for seed in range(case.seeds):
            start = time.perf_counter()
            factors = static(case, "poisson", seed)
            times.append(time.perf_counter() - start)
            losses.append(poisson_loss(case.tensor, factors))
        loss, seconds, their_seconds = median(losses), median(times), theirs.set_up + theirs.solve
        ratio = their_seconds / seconds if loss <= theirs.quality else "loss not reached"
        yield [case.name, theirs.quality, loss, their_seconds, seconds, ratio]


def static(case: Case, loss: str, seed: int) -> Factors:
    return StreamingCP(case.rank, loss=loss, seed=seed).partial_fit(*case.tensor).factors


def scorer(case: Case, loss: str) -> tuple[str, Callable[[Factors], float]]:
    """Shares are of the best of our own static fits, one for each seed."""
    tensor = case.tensor
    if case.truth:
        return "factor match", partial(factor_match, case.truth)
    statics = [static(case, loss, seed) for seed in range(case.seeds)]
    if loss == "gaussian":
        best = max(fit(tensor, factors) for factors in statics)
        return f"share of fit {best:.4g}", lambda factors: fit(tensor, factors) / best
    best = min(poisson_loss(tensor, factors) for factors in statics)
    flat = poisson_loss(tensor, StreamingCP(1, loss=loss).partial_fit(*tensor).factors)
    return (
        f"share of gain to {best:,.0f}",
        lambda factors: (flat - poisson_loss(tensor, factors)) / (flat - best),
    )


def poisson_loss(tensor: Tensor, factors: Factors) -> float:
    total = np.prod([factor.sum(axis=0, dtype=np.float64) for factor in factors], axis=0).sum()
    return float(total - tensor.values @ np.log(values_at(tensor, factors) + 1e-10))


def fit(tensor: Tensor, factors: Factors) -> float:
    data = tensor.values @ tensor.values
    model = np.prod([np.matmul(f.T, f, dtype=np.float64) for f in factors], axis=0).sum()
    return float(1 - np.sqrt(1 + (model - 2 * tensor.values @ values_at(tensor, factors)) / data))


def values_at(tensor: Tensor, factors: Factors) -> np.ndarray:
    rows = tuple(padded(factor, np.float64) for factor in factors)
    return model_values(np.ascontiguousarray(tensor.coords, np.uint32), rows, lanes_of(rows[0]))


def factor_match(truth: Factors, factors: Factors) -> float:
    """The mean over matched components of the product of their modes' cosines."""
    units = [[f / (np.linalg.norm(f, axis=0) + 1e-30) for f in model] for model in (truth, factors)]
    cosines = np.abs(np.prod([a.T @ b for a, b in zip(*units, strict=True)], axis=0))
    return float(cosines[linear_sum_assignment(-cosines)].mean())


if __name__ == "__main__":
    main()
