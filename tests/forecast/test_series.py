import numpy as np
import pytest

from tensortide.core.calendar import Calendar
from tensortide.forecast.series import Series
from tensortide.state import State
from tensortide.state.schema.forecast import series_keys

KEYS = series_keys("test")


def series_of(values, window="1h", timezone="UTC", first=0, empty=0.0):
    series = Series(State(), KEYS, Calendar(window, timezone), [empty])
    for position, value in enumerate(values, first):
        series.write(position, [value])
    return series


def wave(positions, cycle=24):
    return 1100 + 1000 * np.sin(2 * np.pi * positions / cycle)


@pytest.mark.parametrize("window", ["1", "1s", "5m", "1h", "1d", "1w", "1mo", "1y"])
def test_a_constant_is_expected_from_the_second_window_on(window):
    series = series_of([], window)
    assert np.isnan(series.expect(7)).all()
    for position in range(7, 30):
        series.write(position, [5])
        assert series.expect(position + 1)[0] == pytest.approx(5)


def test_windows_without_weight_leave_the_forecast_alone():
    series = series_of(wave(np.arange(200)))
    series.ignore(200, 260)
    assert series.expect(260)[0] == pytest.approx(wave(260), rel=0.01)
