"""What the scorer keeps, and how it takes restarts, late events and failures."""

import copy
import subprocess
import sys

import numpy as np
import pytest

from support.shop import learn, shop_rows
from support.stored_models import FAMILIES, FOLDER, family_config
from support.traffic import MONDAY, Traffic, quiet_weekends
from tensortide import Client
from tensortide.anomalies import layout
from tensortide.anomalies.reading import anomalies_since, top_anomalies
from tensortide.core.calendar import DAY
from tensortide.errors import DivergedError
from tensortide.ingest.events.batch import concatenate
from tensortide.state.schema.anomalies import CAUSES
from tensortide.store.model_file import load_model, save_model


def with_burst(traffic):
    traffic.send(traffic.visits(600).move(120, [21], [17]))
    return traffic


def own_tables(state):
    """But for the forecaster's, in which NaN is a window with no weight."""
    return {
        n: t for n, t in state.tables.items() if n.startswith("anomalies/") and "values" not in n
    }


def test_a_restored_stream_scores_as_the_original_does(tmp_path):
    whole, resumed = (Traffic(retention=40).run(45, quiet_weekends) for _ in range(2))
    save_model(resumed.state, tmp_path / "model.npz")
    resumed.resume(load_model(tmp_path / "model.npz"))
    for traffic in (whole, resumed):
        with_burst(traffic.run(2, 0).run(9, quiet_weekends))
    assert len(whole.alerts()) == 2
    assert resumed.scores() == whole.scores()


def test_scores_and_causes_leave_with_their_time_rows():
    traffic = Traffic(retention=30)
    for _ in range(5):
        with_burst(traffic.run(24, 600))
    tables = own_tables(traffic.state)
    assert [anomaly.start for anomaly in traffic.scores()] == [
        MONDAY + day * DAY for day in range(95, 125)
    ]
    causes = sum(len(anomaly.ids) + len(anomaly.cells) for anomaly in traffic.scores())
    assert 0 < causes == len(tables[CAUSES.name].data)
    assert all(np.isfinite(table.data).all() for table in tables.values())


def test_a_small_window_changes_few_rows_however_many_ids_are_known():
    traffic = Traffic()
    for _ in range(5):
        traffic.send(traffic.visits(20_000, 4998))
    tables = own_tables(traffic.state)
    for table in tables.values():
        table.take_changes()
    traffic.send(traffic.visits(10, 4998))
    assert sum(len(table.take_changes()) for table in tables.values()) < 80


def test_each_window_of_one_batch_gets_its_own_score():
    traffic = Traffic().run(40)
    visits = [traffic.visits(300), traffic.visits(300).move(80, [21], [17]), traffic.visits(300)]
    parts = [traffic.events(part, traffic.start + n * DAY) for n, part in enumerate(visits)]
    late = traffic.events(traffic.visits(90), traffic.start - DAY)
    traffic.stream.apply(traffic.indexer.index(concatenate([*parts, late])))
    scored = anomalies_since(traffic.state, 40)
    assert [anomaly.observed for anomaly in scored] == [len(part) for part in parts]
    assert traffic.alerts() == [scored[1]]


def test_a_window_that_the_model_refuses_leaves_no_trace(monkeypatch):
    traffic = Traffic().run(20)
    before = copy.deepcopy(traffic.state)

    def diverge(*_):
        raise DivergedError

    monkeypatch.setattr(traffic.stream.model, "fit_entries", diverge)
    with pytest.raises(DivergedError):
        traffic.send(traffic.visits(300, 60))
    assert traffic.state.meta == before.meta
    np.testing.assert_equal(traffic.state.arrays, before.arrays)
    for name, table in own_tables(traffic.state).items():
        np.testing.assert_array_equal(table.data, before.tables[name].data)


@pytest.mark.parametrize(("missing", "solver"), [("zero", "dtd"), ("unknown", "auto")])
def test_zeros_constants_and_huge_values_give_finite_scores(missing, solver):
    traffic = Traffic(value="amount", missing=missing, model={"solver": solver})
    for value in [0] * 12 + [5] * 20 + [1e6, 0, -1e-20, 5]:
        visits = traffic.visits(20)
        visits.values[:] = value
        traffic.send(visits)
    assert all(np.isfinite(table.data).all() for table in own_tables(traffic.state).values())
    assert MONDAY + 32 * DAY in [alert.start for alert in traffic.alerts()]


def test_the_highest_scores_come_first_and_reading_them_loads_no_numba(tmp_path):
    traffic = with_burst(Traffic().run(40, 600))
    expected = sorted(traffic.scores(), key=lambda anomaly: -anomaly.score)
    assert top_anomalies(traffic.state, 5) == expected[:5]
    assert top_anomalies(traffic.state, 5, layout.ALERT_SCORE) == expected[:1]

    save_model(traffic.state, tmp_path / "model.npz")
    script = (
        "import sys, tensortide.client as c, tensortide.report.page;"
        "print(c.Client.from_file(sys.argv[1]).anomalies(1)[0].window, 'numba' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.npz"])
    assert output.split() == [b"2024-02-10", b"False"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_of_format_1_keeps_its_scores_and_causes(family):
    path = FOLDER / "format-1" / f"{family}.npz"
    with np.load(path) as stored:
        scores, causes = (
            stored[name]
            for n in ("scores", "causes")
            for name in stored
            if name.endswith(f"anomalies/{n}")
        )
    found = [a for a in anomalies_since(load_model(path), -1) if a.kind != "empty"]
    assert [[a.score, a.observed, a.expected] for a in found] == scores[scores[:, 0] >= 0][
        :, [0, 2, 3]
    ].tolist()
    assert [[c.observed, c.expected] for a in found for c in a.ids + a.cells] == causes[
        :, -2:
    ].tolist()


@pytest.mark.parametrize("place", [0, 5, -1])
def test_a_window_far_ahead_in_a_model_of_format_1_is_a_stray(place, tmp_path):
    with np.load(FOLDER / "format-1" / "poisson.npz") as stored:
        parts = dict(stored)
    parts["state/tables/windows"][place] += 9000 * DAY
    np.savez(tmp_path / "model.npz", **parts)
    config = family_config("poisson", "shop", "redis://127.0.0.1:1")
    state = learn(config, shop_rows(range(16, 20)), load_model(tmp_path / "model.npz"))
    assert Client.from_state(state).predict({}).values == pytest.approx(70, rel=0.1)
    flood = [{**shop_rows([20])[0], "user": "bot"}] * 500
    (alert,) = top_anomalies(learn(config, shop_rows([20]) + flood, state), 1)
    assert (alert.window, alert.ids[0].id) == ("2024-01-21", "bot")
