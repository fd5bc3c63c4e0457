"""Scores, baselines and sampled cells, against plain dense arithmetic."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import mannwhitneyu, poisson

from tensortide.evaluation import questions
from tensortide.evaluation.baselines import Baselines
from tensortide.evaluation.scores import kind_of, score
from tensortide.tensor.entries import gather_entries


def as_windows(tensor):
    coords, values = np.argwhere(tensor), tensor[tensor != 0]
    steps = [coords[:, -1] == step for step in range(tensor.shape[-1])]
    return [gather_entries(coords[s], values[s], "sum", "float64") for s in steps]


def baselines_before_last(windows, missing):
    baselines = Baselines(windows, missing)
    for entries in windows[:-1]:
        baselines.add(entries)
    return baselines


def test_weights_count_as_repeats_in_every_score():
    rng = np.random.default_rng(0)
    means, repeats = rng.integers(1, 9, 200) / 10, rng.integers(1, 4, 200)
    counts = rng.poisson(means).astype(float)
    x, m = np.repeat(counts, repeats), np.repeat(means, repeats)
    rmse = np.sqrt(np.mean((x - m) ** 2))
    auc = mannwhitneyu(m[x > 0], m[x == 0]).statistic / ((x > 0).sum() * (x == 0).sum())
    deviance = 2 * np.mean(poisson.logpmf(x, x) - poisson.logpmf(x, m))
    assert score("numbers", counts, means, repeats) == approx(
        {"rmse": rmse, "mae": np.abs(x - m).mean()}
    )
    assert score("counts", counts, means, repeats) == approx(
        {"deviance": deviance, "rmse": rmse, "auc": auc}
    )
    log_loss = -np.log(np.where(x > 0, m, 1 - m)).mean()
    assert score("yes/no", counts.clip(0, 1), means, repeats)["log_loss"] == approx(log_loss)


@pytest.mark.parametrize("kind", ["counts", "yes/no"])
def test_impossible_predictions_and_one_sided_values_give_no_infinity(kind):
    predictions, weights = np.array([-1.0, 2.0]), np.ones(2)
    assert np.isfinite(list(score(kind, np.array([1.0, 0]), predictions, weights).values())).all()
    assert score(kind, np.ones(2), predictions, weights)["auc"] is None


@pytest.mark.parametrize(
    ("values", "missing", "losses", "kind"),
    [
        ([1, 5], "unknown", ["gaussian"], "numbers"),
        ([1, 5], "unknown", ["gaussian", "poisson-log"], "counts"),
        ([0, 5], "zero", ["gaussian"], "counts"),
        ([0, 2.5], "zero", ["gaussian"], "numbers"),
        ([0, 1], "zero", ["poisson"], "counts"),
        ([0, 1], "zero", ["poisson", "bernoulli-odds"], "yes/no"),
        ([0, 1], "unknown", ["gaussian"], "yes/no"),
    ],
)
def test_the_scores_suit_the_values(values, missing, losses, kind):
    assert kind_of(np.array(values), missing, losses) == kind


def test_baselines_know_only_the_earlier_windows():
    windows = as_windows(np.array([[[4.0, 2, 9], [0, 0, 9]], [[3, 0, 0], [0, 3, 0]]]))
    cells = np.array([[0, 0], [0, 1], [1, 0]])
    zero = baselines_before_last(windows, "zero").baselines(cells)
    assert zero["mean"] == approx([1.5] * 3)
    assert zero["id means"] == approx([2.25, 0.75, 2.25])
    assert zero["cell mean"] == approx([2.75, 0.25, 1.75])
    assert zero["last value"] == approx([2, 0, 0])
    unknown = baselines_before_last(windows, "unknown").baselines(cells)
    assert unknown["mean"] == approx([3] * 3)
    assert unknown["last value"] == approx([2, unknown["id means"][1], 3])


@pytest.mark.parametrize(("most_cells", "tolerance"), [(10_000, 1e-9), (100, 0.03)])
def test_sampled_cells_stand_for_all_cells(monkeypatch, most_cells, tolerance):
    monkeypatch.setattr(questions, "_MOST_CELLS", most_cells)
    rng = np.random.default_rng(0)
    rates = np.outer(rng.gamma(1, 1, 40), rng.gamma(1, 0.2, 50))
    tensor = rng.poisson(rates[..., None], (40, 50, 4)).astype(float)
    windows = as_windows(tensor)
    baselines = baselines_before_last(windows, "zero")
    known = tuple(map(slice, baselines.shape))

    def squared_error():
        ids, values, weights = questions.known_cells(windows[-1], baselines, rng)
        return weights @ (values - rates[tuple(ids.T)] - 1) ** 2

    exact = ((tensor[..., -1] - rates - 1)[known] ** 2).sum()
    assert np.mean([squared_error() for _ in range(100)]) == approx(exact, rel=tolerance)
