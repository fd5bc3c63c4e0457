import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tensortide import StreamingCP
from tensortide.errors import InputError
from tensortide_services.cli.evaluate import app

COLUMNS = ["--modes", "user,item", "--time", "step", "--window", "1"]
RATINGS = ["--value", "value", "--missing", "unknown"]


@pytest.fixture
def evaluate(tmp_path):
    def run(coords, values, *options):
        rows = [f"{u:03},{i:03},{t},{x}" for (u, i, t), x in zip(coords, values, strict=True)]
        path = tmp_path / "events.csv"
        path.write_text("\n".join(["user,item,step,value", *rows]))
        result = CliRunner().invoke(app, [str(path), *COLUMNS, *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return run


def tastes(steps=20):
    """A rank-3 matrix of which each step shows a part, and the first step all."""
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((30, 3)) @ rng.standard_normal((3, 30))
    coords = np.argwhere(rng.random((30, 30, steps)) < [1] + [0.05] * (steps - 1))
    return coords, rng.normal(matrix[coords[:, 0], coords[:, 1]], 0.3)


def visits():
    """One row per event, from three groups of users that each have their own items."""
    groups = np.arange(30) % 3
    counts = np.random.default_rng(0).poisson((groups[:, None] == groups)[..., None], (30, 30, 12))
    coords = np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)
    return coords, np.ones(len(coords))


def test_ratings_are_scored_on_what_the_library_predicts(evaluate):
    coords, values = tastes()
    result = evaluate(coords, values, *RATINGS, "--rank", "1,3", "--json")
    assert (result["kind"], result["best"]) == ("numbers", "gaussian, rank 3")
    assert (result["windows"], result["scored_windows"]) == (20, 10)
    assert result["scored_entries"] == (coords[:, 2] >= 10).sum()

    model, misses = StreamingCP(3, missing="unknown"), []
    for step in range(20):
        now = coords[:, 2] == step
        if step >= 10:
            misses.extend(model.predict(coords[now]) - values[now])
        model.partial_fit(coords[now], values[now])
    assert result["models"][1]["scores"]["mae"] == pytest.approx(np.abs(misses).mean(), rel=1e-4)


def test_nothing_learns_a_window_before_predicting_it(evaluate):
    coords, _ = tastes()
    values = np.random.default_rng(1).standard_normal(20)[coords[:, 2]]
    result = evaluate(coords, values, *RATINGS, "--json")
    spread = values[coords[:, 2] >= 10].std()
    assert min(r["scores"]["rmse"] for r in result["models"] + result["baselines"]) > 0.8 * spread


def test_counts_find_their_rank_and_leave_out_new_ids(evaluate):
    coords, values = visits()
    coords[-1] = [99, 0, 11]
    result = evaluate(coords, values, "--rank", "1", "--rank", "3", "--json")
    assert (result["kind"], result["best"]) == ("counts", "poisson, rank 3")
    assert result["unscored_entries"] == 1
    # A third of the cells have variance 1.
    assert result["models"][1]["scores"]["rmse"] == pytest.approx(np.sqrt(1 / 3), rel=0.1)


def test_a_bernoulli_loss_makes_the_question_yes_or_no_for_all(evaluate):
    table = evaluate(*visits(), "--rank", "3", "--loss", "poisson,bernoulli-odds")
    for text in "log loss", "poisson, rank 3", "bernoulli-odds, rank 3", "baseline: cell mean":
        assert text in table
    assert table.count("best") == 1


def test_rows_that_one_loss_refuses_are_skipped_for_all(evaluate):
    coords, values = tastes()
    result = evaluate(coords, values, *RATINGS, "--loss", "gaussian,gamma", "--json")
    assert result["rejected"] == (values <= 0).sum()


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (1, [], "one window"),
        (2, ["--rank", "4,x"], "whole numbers"),
        (2, ["--rank", "0"], "rank"),
        (2, ["--loss", "huber"], "loss"),
        (2, ["--loss", "gamma,bernoulli-odds"], "score them apart"),
    ],
)
def test_bad_requests_name_their_cause(evaluate, steps, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(*tastes(steps), *RATINGS, *options)


def test_counts_of_ids_that_never_return_are_refused(evaluate):
    with pytest.raises(InputError, match="new id"):
        evaluate([[0, 0, 0], [1, 1, 1]], [1, 1])


def test_rankings_are_scored_beside_popularity_and_own_counts(evaluate):
    groups, rng = np.arange(60) % 3, np.random.default_rng(0)
    coords = np.argwhere(rng.random((60, 60, 12)) < 0.1 * (groups[:, None] == groups)[..., None])
    found = evaluate(coords, np.ones(len(coords)), "--rank", "3,4", "--json")["rankings"]
    assert (found["given"], found["ranked"], found["k"]) == ("user", "item", 10)
    results = {(row["among"], row["name"]): row for row in found["results"]}
    assert results["all", "top"]["cases"] == len({(u, t) for u, _, t in coords.tolist() if t >= 6})
    # A user has 20 items, all equally likely, so a list can expect to hold half of their next.
    for name, recall in ("top", 1 / 2), ("own counts", 1 / 2), ("popularity", 1 / 6):
        assert results["all", name]["recall"] == pytest.approx(recall, abs=0.07)
    assert results["new", "top"]["ndcg"] > 2 * results["new", "popularity"]["ndcg"]
    assert results["all", "top"]["coverage"] > results["all", "popularity"]["coverage"]
    assert "own counts" in evaluate(coords, np.ones(len(coords)), "--rank", "3")
