"""Sandia's GenTen as a peer (`pip install pygenten`).

Each run gets its own process, as GenTen fixes its thread count when it is imported.
"""

import gc
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Tensor

LOSS_SAMPLES, GRADIENT_SAMPLES, EPOCHS, EPOCH_STEPS = 10_000, 1_000, 2, 25
HISTORY_SIZE, HISTORY_PENALTY = 50, 10

_LOSS_NAMES = {"gaussian": "gaussian", "poisson": "poisson", "bernoulli-odds": "bernoulli"}


class Tuning(NamedTuple):
    """Of OnlineGCP."""

    time_rate: float = 1.0
    id_rate: float = 1e-3
    history_penalty: float = HISTORY_PENALTY


USUAL = Tuning()
FOR_TAILS = Tuning(10, 1e-5, 1000)
"""The best of four on the first 50 days. With the usual one it diverges."""


class Result(NamedTuple):
    factors: list[np.ndarray]
    """With the weights folded in. Time has a row for every step."""
    seconds: float
    """Of the solver alone: per sweep for `cp_als`, per slice for streams, else in all."""


def cp_als(tensor: Tensor, rank: int, sweeps: int, seed: int = 0, threads: int = 1) -> Result:
    return _apart(threads, _cp_als, tensor, rank, sweeps, seed)


def stream(
    tensor: Tensor, rank: int, loss: str, seed: int = 0, threads: int = 1, tuning: Tuning = USUAL
) -> Result:
    """OnlineGCP, or for the Gaussian loss Online CP, from a static fit of the first batch.

    GenTen cannot grow a mode, so it is told the final sizes.
    """
    return _apart(threads, _stream, tensor, rank, loss, seed, tuning)


def _apart(threads: int, work: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn"), _prepare, (threads,)) as pool:
        return pool.submit(_tidily, work, *arguments).result()


def _tidily(work: Callable[..., Result], *arguments: Any) -> Result:
    result = work(*arguments)
    # GenTen aborts if one of its objects outlives its exit handler.
    gc.collect()
    return result


def _prepare(threads: int) -> None:
    os.environ.update(OMP_NUM_THREADS=str(threads), OMP_PROC_BIND="false", OPENBLAS_NUM_THREADS="1")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _cp_als(tensor: Tensor, rank: int, sweeps: int, seed: int) -> Result:
    import pygenten

    data = _sparse(tensor, tensor.shape)
    start = time.perf_counter()
    model = pygenten.cp_als(data, rank=rank, maxiters=sweeps, tol=0.0, seed=seed + 1)[0]
    return Result(_factors(model), (time.perf_counter() - start) / sweeps)


def _static_gcp(
    tensor: Tensor, rank: int, loss: str, seed: int, shape: tuple[int, ...] | None = None
) -> Result:
    import pygenten

    data = _sparse(tensor, shape or tensor.shape)
    options = {"rank": rank, "type": _LOSS_NAMES[loss], "seed": seed + 1, "gcp_seed": seed + 1}
    samples = {"fnzs": 10 * LOSS_SAMPLES, "fzs": 10 * LOSS_SAMPLES}
    samples |= {"gnzs": GRADIENT_SAMPLES, "gzs": GRADIENT_SAMPLES}
    start = time.perf_counter()
    model = pygenten.gcp_sgd(data, maxiters=20, fails=3, hash=True, fuse=True, **options, **samples)
    return Result(_factors(model[0]), time.perf_counter() - start)


def _stream(tensor: Tensor, rank: int, loss: str, seed: int, tuning: Tuning) -> Result:
    import pygenten

    first, *steps = tensor.batches()
    sizes = tensor.shape[:-1]
    first_shape = (*sizes, first.shape[-1])
    slices = []
    for coords, values in steps:
        coords[:, -1] = 0
        slices.append(_sparse(Tensor(coords, values), (*sizes, 1)))
    first_data = _sparse(first, first_shape)
    if loss == "gaussian":
        warm = _factors(pygenten.cp_als(first_data, rank=rank, maxiters=50, seed=seed + 1)[0])
        temporal = spatial = options = {"streaming-solver": "online-cp"}
    else:
        warm = _static_gcp(first, rank, loss, seed, first_shape).factors
        temporal = {"sampling": "stratified", "hash": True, "fuse": True, "gcp_seed": seed + 1}
        temporal |= {"fnzs": LOSS_SAMPLES, "fzs": LOSS_SAMPLES}
        temporal |= {"gnzs": GRADIENT_SAMPLES, "gzs": GRADIENT_SAMPLES}
        temporal |= {"maxiters": EPOCHS, "epochiters": EPOCH_STEPS, "fails": 3}
        temporal["rate"] = tuning.time_rate
        spatial = temporal | {"rate": tuning.id_rate}
        options = {"window-size": HISTORY_SIZE, "window-penalty": tuning.history_penalty}
    options = options | {"type": _LOSS_NAMES[loss], "rank": rank, "seed": seed + 1, "printitn": 0}
    guess = pygenten.Ktensor(np.ones(rank), warm)
    start = time.perf_counter()
    model = pygenten.online_gcp(slices, first_data, guess, temporal, spatial, **options)[0]
    seconds = (time.perf_counter() - start) / len(slices)
    *others, times = _factors(model)
    return Result([*others, np.vstack([warm[-1], times])], seconds)


def _sparse(tensor: Tensor, shape: tuple[int, ...]) -> Any:
    import pygenten

    order = np.lexsort(tensor.coords.T[::-1])
    return pygenten.Sptensor(shape, tensor.coords[order], tensor.values[order])


def _factors(model: Any) -> list[np.ndarray]:
    *others, times = (np.array(factor) for factor in model.factor_matrices)
    return [*others, times * np.array(model.weights)]
