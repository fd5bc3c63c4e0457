"""Completion: ratings predicted a day ahead beside river, and hidden cells of real tensors."""

import argparse
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import workloads
from benchmarks.timing import print_table
from benchmarks.workloads import Tensor
from tensortide import StreamingCP

TARGETS = {"movietweetings": 1.57, "movielens": 0.925}

Learner = tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray, np.ndarray], object]]
"""A function that predicts cells, and one that learns them."""


def ours(seed: int) -> Learner:
    model = StreamingCP(missing="unknown", seed=seed)
    return model.predict, model.partial_fit


def river(seed: int) -> Learner:
    from river import optim, reco

    model = reco.BiasedMF(
        n_factors=10,
        bias_optimizer=optim.SGD(0.025),
        latent_optimizer=optim.SGD(0.05),
        latent_initializer=optim.initializers.Normal(0, 0.1, seed),
    )

    def predict(coords: np.ndarray) -> np.ndarray:
        return np.array([model.predict_one(user, item) for user, item, _ in coords.tolist()])

    def learn(coords: np.ndarray, values: np.ndarray) -> None:
        for (user, item, _), value in zip(coords.tolist(), values.tolist(), strict=True):
            model.learn_one(user, item, value)

    return predict, learn


def rmse(misses: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(misses))))


def day_ahead(days: list[Tensor], learner: Learner) -> tuple[float, float]:
    """The RMSE over the later half of the days, and the CPU seconds."""
    (predict, learn), misses, start = learner, [], time.process_time()
    for number, day in enumerate(days):
        if number >= len(days) // 2:
            misses.append(day.values - predict(day.coords))
        learn(*day)
    return rmse(np.concatenate(misses)), time.process_time() - start


def ratings(data: Path, seeds: int) -> Iterator[list[object]]:
    learners = {"tensortide": ours} | ({"river BiasedMF": river} if find_spec("river") else {})
    for name, target in TARGETS.items():
        days = list(getattr(workloads, name)(data).batches(first=1))
        runs = [[day_ahead(days, make(s)) for make in learners.values()] for s in range(seeds)]
        for learner, results in zip(learners, zip(*runs, strict=True), strict=True):
            errors, seconds = zip(*results, strict=True)
            wanted = target if learner == "tensortide" else None
            yield [name, learner, median(errors), max(errors), wanted, min(seconds)]


def dense_tensors(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each one's name, the values that are shown, and those that are to be recovered."""
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, 10)) for size in (100, 100, 100)]
    truth = np.einsum("ir,jr,kr->ijk", *factors) / np.sqrt(10)
    yield "planted, rank 10, noise 0.1", rng.normal(truth, 0.1), truth

    amino = np.loadtxt(data / "formats" / "genten-aminoacid_data.txt.gz", skiprows=4)
    amino_acids = Tensor(amino[:, :3].astype(int), amino[:, 3])
    for name, tensor in ("amino acids", amino_acids), ("taxi", workloads.taxi(data)):
        values = np.zeros(tensor.shape)
        values[tuple(tensor.coords.T)] = tensor.values
        yield name, values, values


def hidden_cells(data: Path, shown: float) -> Iterator[list[object]]:
    for name, values, truth in dense_tensors(data):
        mask = np.random.default_rng(0).random(values.shape) < shown
        given, hidden = Tensor(np.argwhere(mask), values[mask]), np.argwhere(~mask)
        means = (values * mask).sum(axis=2) / mask.sum(axis=2).clip(1)
        row: list[object] = [name, len(given.values), rmse((means[..., None] - truth)[~mask])]
        for batches in [given], given.batches(first=1):
            model, start = StreamingCP(missing="unknown"), time.process_time()
            for batch in batches:
                model.partial_fit(*batch)
            seconds = time.process_time() - start
            row += [rmse(model.predict(hidden) - truth[~mask]), seconds]
        yield row


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--shown", type=float, default=0.2, help="the share of cells given")
    arguments = parser.parse_known_args(argv)[0]
    print_table(
        f"Ratings, each day predicted before it is learnt; {arguments.seeds} seeds",
        ["data", "method", "median RMSE", "worst RMSE", "target", "CPU s"],
        ratings(arguments.data, arguments.seeds),
    )
    print_table(
        f"RMSE on hidden cells, with {arguments.shown:.0%} shown",
        ["data", "entries", "mean over time", "one batch", "CPU s", "a step at a time", "CPU s"],
        hidden_cells(arguments.data, arguments.shown),
    )


if __name__ == "__main__":
    main()
