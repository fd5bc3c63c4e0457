"""Forecasts as users ask for them."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from support.stored_models import FOLDER
from tensortide import Client, EventModel, StreamingCP
from tensortide.forecast import recorder
from tensortide.forecast.outlook import Outlook
from tensortide.state.schema.forecast import TRACKED

MONDAY, HOUR, DAY = datetime(2024, 3, 4), timedelta(hours=1), timedelta(days=1)
WEEKDAYS = np.array([10, 20, 30, 40, 50, 4, 2])


@pytest.fixture(params=["tracked", "factors"])
def either_way(request, monkeypatch):
    """With cells forecast from their own history, and with too many cells for that."""
    if request.param == "factors":
        monkeypatch.setattr(recorder, "_MOST_TRACKED", 0)


def frame_of(values, step, first=0):
    """Events for an array (windows, ids), without its zeros."""
    windows, ids = np.nonzero(values)
    times = [MONDAY + (first + window) * step for window in windows.tolist()]
    return pl.DataFrame({"id": ids, "at": times, "n": values[windows, ids]})


def model_of(values, window, step, **keys):
    keys = {"missing": "zero", "rank": 2, "loss": "poisson"} | keys
    return EventModel(["id"], "at", window, value="n", **keys).learn(frame_of(values, step))


def forecast(model, windows, step, id=0, **options):
    return model.predict({"id": id, "at": [MONDAY + int(w) * step for w in windows]}, **options)


def weeks(count):
    return np.outer(np.tile(WEEKDAYS, count), [1.0, 2, 3])


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("retention", [None, 8])
def test_an_office_is_empty_at_night_and_at_weekends(retention):
    windows = np.arange(4 * 7 * 4)
    is_open = (windows // 4 % 7 < 5) & np.isin(windows % 4, [1, 2])
    counts = np.random.default_rng(0).poisson(np.outer(is_open, [1000, 300]))
    model = model_of(counts, "6h", 6 * HOUR, retention=retention)
    found = forecast(model, np.arange(26 * 4, 33 * 4), 6 * HOUR).values
    assert found == pytest.approx(1000 * np.roll(is_open[:28], 8), abs=70)
    assert forecast(model, [27 * 4], 6 * HOUR).values < 1


@pytest.mark.usefixtures("either_way")
def test_a_daily_wave_in_five_minute_windows():
    wave, step = (1100 + 1000 * np.sin(np.arange(900) * np.pi / 144)).round(), HOUR / 12
    model = model_of(wave[:612, None], "5m", step, rank=1, retention=100)
    assert forecast(model, range(612, 900), step).values == pytest.approx(wave[612:], rel=0.05)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "keys",
    [
        {"loss": "poisson-log"},
        {"solver": "online-gcp"},
        {"loss": "gaussian"},
        {"loss": "gaussian", "solver": "dtd"},
        {"loss": "gaussian", "missing": "unknown"},
        {"loss": "gamma", "missing": "unknown"},
    ],
    ids=lambda keys: "-".join(keys.values()),
)
def test_every_solver_tells_weekdays_apart(keys):
    found = forecast(model_of(weeks(5), "1d", DAY, **keys), range(35, 42), DAY, id=2).values
    assert found == pytest.approx(3 * WEEKDAYS, rel=0.2, abs=4)


@pytest.mark.usefixtures("either_way")
def test_a_trend_goes_on_beside_a_cycle():
    values = weeks(8) + 2 * np.arange(56)[:, None]
    found = forecast(model_of(values[:42], "1d", DAY), range(42, 56), DAY).values
    assert found == pytest.approx(values[42:, 0], rel=0.08)


@pytest.mark.parametrize("day", [15, 29, 34])
def test_an_outlier_is_not_repeated(day):
    values = np.random.default_rng(0).poisson(10 * weeks(5))
    values[day] *= 100
    found = forecast(model_of(values, "1d", DAY), range(35, 42), DAY, id=2).values
    assert found == pytest.approx(30 * WEEKDAYS, rel=0.3, abs=60)


def test_ids_keep_their_own_cycles_past_retention():
    values = np.c_[weeks(5)[:, 0], weeks(5)[::-1, 0]]
    model = model_of(values, "1d", DAY, retention=3)
    assert forecast(model, range(35, 42), DAY, id=1).values == pytest.approx(WEEKDAYS[::-1], 0.02)


def test_a_backfill_and_late_events_give_the_forecast_of_events_in_order():
    values = np.random.default_rng(0).poisson(10 * weeks(5))
    model = EventModel(["id"], "at", "1d", value="n", missing="zero", rank=1)
    model.learn(frame_of(values[21:] // 2, DAY, first=21)).learn(frame_of(values[:21], DAY))
    model.learn(frame_of(values[21:] - values[21:] // 2, DAY, first=21))
    expected = forecast(model_of(values, "1d", DAY, rank=1), range(35, 42), DAY).values
    assert forecast(model, range(35, 42), DAY).values == pytest.approx(expected, rel=0.05)


def test_an_event_far_ahead_changes_no_forecast():
    model = model_of(np.tile(weeks(4), 20), "1d", DAY)
    model.learn(frame_of(np.ones((1, 1)), DAY, first=20_000))
    assert model.predict({"id": 2}).values == pytest.approx(30, rel=0.05)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("missing", ["zero", "unknown"])
def test_intervals_hold_their_share(missing):
    rng, rates = np.random.default_rng(0), np.outer(np.tile(WEEKDAYS, 9), np.linspace(1, 9, 40))
    values = rng.poisson(rates) if missing == "zero" else rng.normal(rates, 3)
    loss = "poisson" if missing == "zero" else "gaussian"
    model = model_of(values[:56], "1d", DAY, missing=missing, loss=loss)
    cells = frame_of(np.ones((7, 40)), DAY, first=56).drop("n").to_dict(as_series=False)
    found, real = model.predict(cells, interval=0.8), values[56:].ravel()
    assert 0.7 < np.mean((found.low <= real) & (real <= found.high)) < 0.95
    assert ((found.low <= found.values) & (found.values <= found.high)).all()


@pytest.mark.parametrize("modes", [["id"], ["id", "twin"]], ids=["low-rank", "full-rank"])
def test_rare_events_are_forecast_at_their_mean(modes):
    means = np.array([0.1, 0.3, 0.7, 2, 50])
    counts = np.random.default_rng(0).poisson(means.repeat(12), (60, 60))
    events = frame_of(counts, DAY).with_columns(twin="id")
    model = EventModel(modes, "at", "1d", value="n", missing="zero", loss="poisson", rank=2)
    cells = dict.fromkeys(modes, np.arange(60).repeat(7))
    week = [MONDAY + day * DAY for day in range(60, 67)]
    found = model.learn(events).predict({**cells, "at": week * 60}, interval=0.9)
    assert found.values.reshape(5, -1).mean(axis=1) == pytest.approx(means, rel=0.2)
    assert found.high.reshape(5, -1)[:2].mean() < 2


def test_a_flood_does_not_raise_the_forecast_of_a_rare_event():
    counts = np.random.default_rng(0).poisson([0.3, 50], (60, 2))
    counts[40, 0] = 10_000
    assert 0.1 < forecast(model_of(counts, "1d", DAY), [60], DAY).values[0] < 0.8


def test_a_cell_that_bursts_by_habit_is_forecast_near_its_mean():
    rng = np.random.default_rng(0)
    counts = rng.poisson([0.5, 50], (200, 2))
    counts[rng.random(200) < 0.08, 0] = 40
    found = forecast(model_of(counts, "1d", DAY), range(200, 207), DAY).values
    assert found.mean() == pytest.approx(counts[:, 0].mean(), rel=0.4)


@pytest.mark.parametrize("tracked", [512, 20])
def test_a_steady_total_is_forecast_as_it_is_though_its_cells_are_rare(tracked, monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_TRACKED", tracked)
    counts = np.random.default_rng(0).multinomial(70, np.full(600, 1 / 600), 10)
    assert model_of(counts, "1d", DAY).predict({}).values == pytest.approx(70, rel=0.02)


def test_a_cell_that_has_fallen_silent_is_not_forecast_at_its_old_mean():
    counts = np.random.default_rng(0).poisson([20, 2, 500], (90, 3))
    counts[40:, :2] = 0
    found = model_of(counts, "1d", DAY, rank=1).predict({"id": [0, 1]}).values
    assert (found < [1.5, 0.2]).all()


def test_intervals_hold_their_share_after_a_few_windows():
    counts = np.random.default_rng(0).poisson(50, (25, 60))
    found = model_of(counts[:6], "1d", DAY).predict({"id": range(60)}, interval=0.9)
    assert np.mean((found.low <= counts[6:]) & (counts[6:] <= found.high)) > 0.8


@pytest.mark.filterwarnings("error")
def test_an_interval_that_holds_next_to_nothing_is_finite():
    found = model_of(weeks(2), "1d", DAY).predict({"id": 0}, interval=1e-300)
    assert np.isfinite([found.low, found.high]).all()


def test_a_heavy_newcomer_takes_the_place_of_a_light_cell(monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_TRACKED", 2)
    values = np.c_[weeks(10)[:, 0], np.ones(70), 100 * weeks(10)[::-1, 0]]
    values[:7, 2] = 0
    model = model_of(values, "1d", DAY, rank=1)
    assert sorted(TRACKED.get(model._source.view().state)[:, 0]) == [0, 2]
    found = forecast(model, range(70, 77), DAY, id=2).values
    assert found == pytest.approx(100 * WEEKDAYS[::-1], rel=0.05)


def test_completion_forecasts_the_steps_to_come():
    rng, pattern = np.random.default_rng(0), np.tile(WEEKDAYS, 7)
    tensor = np.einsum("i,j,t->ijt", *rng.uniform(1, 2, (2, 40)), pattern)
    model = StreamingCP(rank=2, missing="unknown")
    given = np.argwhere(rng.random((40, 40, 42)) < 0.05)
    model.partial_fit(given, tensor[tuple(given.T)])
    coming = np.c_[np.full((7, 2), 3), 42:49]
    assert model.predict(coming) == pytest.approx(tensor[3, 3, 42:], rel=0.1)
    asked = Client.from_state(model.state).predict({0: 3, 1: 3, 2: range(42, 49)})
    assert asked.values == pytest.approx(model.predict(coming), rel=1e-4)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format-1/*.npz")), ids=lambda path: path.stem)
def test_a_model_of_format_1_forecasts_from_its_time_rows(path):
    client = Client.from_file(path)
    time = client.status().modes[-1]
    past, coming = client.predict({time: client.factor(time)[0]}), client.predict({}, interval=0.9)
    # A weekday in the shop has 70 events, with 260 stars.
    truth = {"poisson": 70, "online-gcp": 70, "gaussian": 260, "dtd": 260}
    assert coming.values == pytest.approx(truth.get(path.stem, past.values.mean()), rel=0.1)


def ratings(days, effects, count=40):
    """Noisy values of 30 × 30 ids, a day at a time."""
    rng, model = np.random.default_rng(0), StreamingCP(rank=4, missing="unknown")
    users, items = rng.normal(0, 0.5, (2, 30))
    for day in range(days):
        user, item = np.divmod(rng.choice(900, count, replace=False), 30)
        values = 3 + users[user] + items[item] + effects(day) + rng.normal(size=count)
        model.partial_fit(np.c_[user, item, np.full(count, day)], values)
    return model


def coming_means(model, days):
    ids = np.argwhere(np.ones((30, 30)))[::31]
    return np.array([model.predict(np.c_[ids, np.full(len(ids), day)]).mean() for day in days])


def test_completion_spares_the_forecast_where_time_makes_no_difference(monkeypatch):
    model = ratings(70, lambda day: 0, count=10)
    monkeypatch.setattr(Outlook, "_rows", None)
    expected = model.from_factors(np.array([[29, 1, 70]]))
    assert model.predict([[29, 1, 70]]) == pytest.approx(expected, rel=1e-6)
    asked = Client.from_state(model.state).predict({0: 29, 1: 1, 2: 70})
    assert asked.values == pytest.approx(expected, rel=1e-6)


def test_a_cycle_far_below_the_noise_is_forecast_if_the_windows_show_it():
    model = ratings(56, lambda day: 0.25 * (day % 7 == 6), count=800)
    found = coming_means(model, range(56, 63))
    assert found[6] - found[:6].mean() == pytest.approx(0.25, abs=0.1)
