"""A score for each event: from `fit`, from a client, and against labels."""

import copy
import json

import numpy as np
import polars as pl
import pytest

from support.flows import ATTACKER, VICTIM, Flows, joined
from tensortide import EventModel

KEYS = {"modes": ["a", "b"], "time": "t", "window": "1", "rank": 4, "seen": []}
OPTIONS = ["--modes", "a,b", "--time", "t", "--window", "1", "--rank", "4"]


def two_communities(steps=40):
    """Ids 0 to 19 meet only each other, and so do 20 to 39."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(20, size=(2, 300 * steps)) + 20 * rng.integers(2, size=300 * steps)
    return pl.DataFrame({"a": a, "b": b, "t": np.arange(300 * steps) // 300, "bad": False})


def test_a_new_pair_across_communities_outscores_a_new_one_within_and_nothing_is_learnt():
    frame = two_communities().filter((pl.col("a") != 1) | (pl.col("b") != 2))
    model = EventModel(**KEYS).learn(frame)
    state = model._stream.state
    before = copy.deepcopy(state.meta), dict(state.arrays)
    rows = {"a": ["1", "1", "3", "new", None], "b": ["2", "22", "4", "new", "4"], "t": [40] * 5}
    within, across, usual, new, broken = model.score(rows)
    assert across > 1 > max(within, usual, new)
    assert np.isnan(broken)
    assert state.meta == before[0]
    assert all(state.arrays[name] is array for name, array in before[1].items())


def test_a_new_pair_is_plausible_though_its_ids_are_in_different_parts_of_their_community():
    frame = two_communities().filter(
        # Ids 0 to 4 and 15 to 19 are linked only through those between them.
        ((pl.col("a") - pl.col("b")).abs() < 8) | (pl.col("a") >= 20)
    )
    model = EventModel(**KEYS | {"rank": 8}).learn(frame.filter(pl.col("t") < 39))
    new = pl.DataFrame({"a": [2, 2], "b": [13, 33], "t": 39, "bad": False})
    within, across = model.score(pl.concat([new, frame.filter(t=39)], how="vertical_relaxed"))[:2]
    assert across > within + 0.5
    assert model.score(new[:1])[0] == pytest.approx(within, abs=0.5)


def test_a_flood_is_found_in_a_window_of_more_cells_than_are_judged_one_by_one():
    flows = Flows(0)
    for _ in range(25):
        flows.send(flows.visits(12_000, 3000))
    flows.send(flows.visits(12_000, 3000).move(200, [2500], [2600]))
    (alert,) = flows.alerts()
    assert alert.cells[0].ids == {"user": "u2500", "page": "p2600"}


def test_events_of_an_accepted_flood_raise_no_alert_but_still_come_first():
    flows = Flows(anomalies={"accept_after": 3})
    flows.flood(8, 200)
    visits = joined(flows.flows(), [ATTACKER] * 200, VICTIM)
    rows = {"user": [f"u{n}" for n in visits.users], "page": [f"p{n}" for n in visits.pages]}
    scores = flows.client().score({**rows, "at": [flows.start // 10**6] * len(visits.users)})
    is_flood = (visits.users == ATTACKER) & (visits.pages == VICTIM)
    assert 4 > scores[is_flood].min() > max(scores[~is_flood].max(), 2)
    flows.send(visits)
    assert flows.scores()[-1].score < 2


def test_the_commands_score_rows_judge_labels_list_incidents_and_accept(cli, tmp_path):
    flood = pl.DataFrame({"a": 3, "b": 25, "t": [37, 38, 39] * 200, "bad": True})
    frame = pl.concat([two_communities(), flood], how="vertical_relaxed")
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    frame[0, "a"] = None
    data, scores, model = (tmp_path / name for name in ("events.csv", "scores.csv", "model.npz"))
    frame.write_csv(data)
    cli("fit", data, *OPTIONS, "--scores", scores, "--out", model)
    found = pl.read_csv(scores)["score"].to_numpy()
    assert np.isnan(found).tolist() == [True] + [False] * (len(frame) - 1)
    assert found[1:][frame["bad"][1:]].min() > 4 > found[1:][frame["t"][1:] < 37].max()

    judged = json.loads(cli("evaluate", data, *OPTIONS, "--labels", "bad", "--json").stdout)
    events, _, windows, counts = judged["results"]
    assert events["auc"] > 0.99
    assert (windows["auc"], windows["alerts"], counts["auc"]) == (1, 3, 1)

    listed = cli("query", "incidents", "a=3", "--since", "38", "--model", model).stdout
    assert listed.splitlines()[-1].split()[:3] == ["37", "open", "3"]
    assert cli("accept", "--model", model).stdout.split()[-1] == "1"
    later = frame.drop_nulls().filter(t=39).with_columns(t=40)
    assert EventModel.load(model).learn(later).anomalies(since=40)[0].score < 4
