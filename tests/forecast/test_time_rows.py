from datetime import UTC, datetime

import numpy as np
import pytest

from tensortide.core.calendar import Calendar, microseconds
from tensortide.forecast.time_rows import Forecast


def windows(calendar, count):
    starts = [calendar.start(microseconds(datetime(2024, 3, 1, tzinfo=UTC)))]
    while len(starts) < count:
        starts.append(calendar.end(starts[-1]))
    return np.array(starts)


def forecast(calendar, starts, values, ahead):
    return Forecast(calendar, starts, np.c_[values].astype(float)).rows(ahead)[:, 0]


@pytest.mark.parametrize(
    ("window", "level"),
    [("1h", lambda t: t.hour), ("1d", lambda t: t.weekday()), ("1mo", lambda t: t.month)],
)
def test_a_cycle_is_followed_through_gaps_and_summer_time(window, level):
    calendar = Calendar(window, "America/New_York")
    starts = windows(calendar, 260)
    values = np.array([level(calendar.local(start)) for start in starts])
    kept = np.flatnonzero(np.random.default_rng(0).random(240) < 0.9)
    found = forecast(calendar, starts[kept], values[kept], starts[240:])
    np.testing.assert_allclose(found, values[240:], atol=1e-9)


def test_noise_is_averaged_and_a_drift_is_followed():
    steps, ahead = np.arange(300), np.array([300])
    noisy = 10 + np.random.default_rng(0).normal(size=300)
    noisy[-1] = 2
    assert forecast(Calendar("1"), steps, noisy, ahead) == pytest.approx([10], abs=0.5)
    assert forecast(Calendar("1"), steps, steps, ahead) == pytest.approx([300], abs=2)


def test_one_window_is_its_own_forecast():
    assert forecast(Calendar("1"), np.array([5]), [3.0], np.array([6, 100])) == pytest.approx(3)
