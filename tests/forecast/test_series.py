from datetime import UTC, datetime

import numpy as np
import pytest

from tensortide.core.calendar import Calendar, microseconds
from tensortide.forecast.running import RunningForecast
from tensortide.state import State
from tensortide.state.schema.forecast import series_keys

KEYS = series_keys("test")


def series_of(values, window="1h", timezone="UTC", first=0, empty=0.0):
    series = RunningForecast(State(), KEYS, Calendar(window, timezone), [empty])
    for position, value in enumerate(values, first):
        series.write(position, [value])
    return series


def expected(series, position):
    return series.expect(position)[0][0][0]


def wave(positions, cycle=24):
    return 1100 + 1000 * np.sin(2 * np.pi * positions / cycle)


@pytest.mark.parametrize("window", ["1", "1s", "5m", "1h", "1d", "1w", "1mo", "1y"])
def test_a_constant_is_expected_from_the_second_window_on(window):
    series = series_of([], window)
    assert np.isnan(series.expect(7)).all()
    for position in range(7, 30):
        series.write(position, [5])
        assert expected(series, position + 1) == pytest.approx(5)


def test_windows_without_weight_leave_the_forecast_alone():
    series = series_of(wave(np.arange(200)))
    series.ignore(200, 260)
    assert expected(series, 260) == pytest.approx(wave(260), rel=0.01)


def test_a_cycle_follows_the_wall_clock_into_summer_time():
    calendar = Calendar("1h", "America/New_York")
    first = calendar.position(microseconds(datetime(2024, 2, 20, tzinfo=UTC)))
    hours = [calendar.local(calendar.start_at(first + n)).hour for n in range(500)]
    values = 100.0 * np.equal(hours, 9)
    series = series_of(values[:450], "1h", "America/New_York", first)
    found = series.forecaster(first + 450).forecast(first + np.arange(450, 500)).values[:, 0]
    assert found == pytest.approx(values[450:], abs=1)


@pytest.mark.parametrize(("window", "cycle"), [("1", 12), ("1", 7), ("1mo", 12), ("10m", 6)])
def test_cycles_of_steps_months_and_minutes(window, cycle):
    found = series_of(wave(np.arange(60), cycle), window).forecaster(60).forecast(np.arange(60, 80))
    assert found.values[:, 0] == pytest.approx(wave(np.arange(60, 80), cycle), rel=0.02)


def test_expect_is_about_as_good_as_a_fresh_forecast():
    rng = np.random.default_rng(0)
    values = wave(np.arange(500)) + 20 * rng.normal(size=500).cumsum() + rng.normal(0, 10, 500)
    series, errors = series_of(values[:400]), []
    for position in range(400, 500):
        fresh = series.forecaster(position).forecast(np.array([position])).values[0]
        errors.append(np.r_[expected(series, position), fresh] - values[position])
        series.write(position, [values[position]])
    quick, fresh = np.abs(errors).mean(axis=0)
    assert quick < 1.15 * fresh < 30


def test_a_monday_is_forecast_from_the_workdays_before_it():
    days = np.arange(24 * 9) // 24
    # Position 120 is a Tuesday, so Mondays have not come round yet.
    values = np.where((days + 1) % 7 < 5, wave(np.arange(24 * 9)), 100)
    found = series_of(values[:144], first=120).forecaster(264).values(np.arange(264, 288))
    assert found[:, 0] == pytest.approx(values[144:168], abs=0.25 * 2000)


def test_expect_is_the_same_after_a_restart_whatever_was_asked_before():
    rng, series = np.random.default_rng(0), series_of(wave(np.arange(200)))
    for position in (200, 201, 205, 206, 203, 207, 208, 212, 213):
        found = series.expect(position)
        assert RunningForecast(series._state, KEYS, Calendar("1h"), [0.0]).expect(position) == found
        series.write(position, [wave(position) + rng.normal(0, 0.1)])


def test_a_window_far_ahead_costs_the_history_one_window():
    series = series_of(wave(np.arange(200)))
    series.write(10**6, [1])
    series.write(200, [wave(200)])
    assert expected(series, 201) == pytest.approx(wave(201), rel=0.01)
