"""Changes inside a window of the usual size, and the ids and cells that are named for them."""

import numpy as np
import pytest

from support.traffic import Traffic, named

PLANTED = {"u21", "u24", "p17", "p28"}


@pytest.mark.parametrize(
    "loss", ["poisson", "gaussian", "poisson-log", "bernoulli-odds", "bernoulli-logit"]
)
def test_a_burst_that_keeps_the_total_is_the_only_alert_and_its_ids_are_named(loss):
    traffic = Traffic(model={"loss": loss})
    # A yes/no cell holds one event at most, so its burst must be wide.
    wide = loss.startswith("bernoulli")
    users, pages = ([301, 304], np.arange(100, 140)) if wide else ([21, 24], [17, 28])
    starts = []
    for day in range(50):
        visits = traffic.visits(300, 400 if wide else 30)
        starts.append(traffic.send(visits.move(80, users, pages) if day == 40 else visits))
    (alert,) = traffic.alerts()
    assert (alert.start, alert.kind) == (starts[40], "mix")
    assert named(alert) >= {f"u{user}" for user in users}
    if not wide:
        assert named(alert) == PLANTED
        assert {name for cell in alert.cells for name in cell.ids.values()} == PLANTED
        assert all(cell.observed >= 20 > 3 * cell.expected for cell in alert.cells)


def test_pairs_that_never_meet_are_found_though_every_id_keeps_its_total():
    traffic = Traffic().run(50, 3000)
    visits = traffic.visits(3000)
    first, second = (np.flatnonzero((visits.users == n) & (visits.pages == n)) for n in (0, 1))
    count = min(len(first), len(second))
    visits.pages[first[:count]], visits.pages[second[:count]] = 1, 0
    start = traffic.send(visits)
    (alert,) = traffic.alerts()
    assert (alert.start, alert.kind) == (start, "mix")
    assert {tuple(cell.ids.values()) for cell in alert.cells} >= {("u0", "p1"), ("u1", "p0")}
    assert named(alert) == {"u0", "u1", "p0", "p1"}


def test_a_heavy_id_that_is_absent_is_named_with_its_missing_cells():
    traffic = Traffic().run(50, 2000)
    visits = traffic.visits(2000)
    gone = visits.users == 0
    visits.users[gone] = traffic.rng.choice(visits.users[~gone], gone.sum())
    traffic.send(visits)
    (alert,) = traffic.alerts()
    assert (alert.ids[0].mode, alert.ids[0].id, alert.ids[0].observed) == ("user", "u0", 0)
    assert alert.ids[0].expected == pytest.approx(2000 * 30 ** (-2 / 3), rel=0.15)
    assert (alert.cells[0].ids, alert.cells[0].observed) == ({"user": "u0", "page": "p0"}, 0)


def test_an_id_never_seen_before_is_named():
    traffic = Traffic().run(50)
    traffic.send(traffic.visits(300).move(60, [4000], np.arange(3)))
    (alert,) = traffic.alerts()
    assert (alert.ids[0].id, alert.ids[0].observed, alert.ids[0].expected) == ("u4000", 60, 0)


def test_one_burst_does_not_hide_the_next():
    traffic, starts = Traffic().run(40), []
    for _ in range(4):
        starts.append(traffic.send(traffic.visits(300).move(80, [21, 24], [17, 28])))
        traffic.run(19)
    assert [alert.start for alert in traffic.alerts()] == starts


def test_the_unit_of_the_values_does_not_change_the_scores():
    def scores(unit):
        traffic = Traffic(value="amount", missing="zero", model={"solver": "dtd"})
        for day in range(41):
            visits = traffic.visits(300)
            visits.values[:] = unit * traffic.rng.normal(3, 2, len(visits.values))
            traffic.send(visits.move(80, [21], [17]) if day == 40 else visits)
        assert [named(alert) for alert in traffic.alerts()] == [{"u21", "p17"}]
        return [anomaly.score for anomaly in traffic.scores()]

    assert scores(2.0**-14) == pytest.approx(scores(2.0**20), abs=0.3)


def readings(traffic, level=20.0):
    visits = traffic.visits(300)
    visits.values[:] = level + visits.users % 5 + traffic.rng.normal(0, 0.5, len(visits.values))
    return visits


def sensors(loss, window="1d"):
    return Traffic(window, value="reading", missing="unknown", model={"loss": loss})


@pytest.mark.parametrize("loss", ["gaussian", "poisson", "gamma", "beta"])
def test_given_values_of_one_id_that_go_astray_are_named(loss):
    traffic = sensors(loss)
    for _ in range(50):
        traffic.send(readings(traffic))
    visits = readings(traffic)
    visits.values[visits.users == 5] -= 5
    start = traffic.send(visits)
    (alert,) = traffic.alerts()
    assert (alert.start, alert.ids[0].id) == (start, "u5")
    assert (alert.ids[0].observed, alert.ids[0].expected) == pytest.approx((15, 20), abs=1)
    assert {cell.ids["user"] for cell in alert.cells} == {"u5"}


def test_a_mean_value_is_compared_with_that_of_its_hour():
    traffic = sensors("gaussian", "1h")
    for hour in range(24 * 5 + 6):
        traffic.send(readings(traffic, 20 + 8 * np.sin(hour * np.pi / 12)))
    start = traffic.send(readings(traffic, 20))
    (alert,) = traffic.alerts()
    assert (alert.start, alert.kind) == (start, "low")
    assert (alert.observed, alert.expected) == pytest.approx((22, 30), abs=1)
