import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortide.core.calendar import EARLIEST, HOUR, LATEST, Calendar, microseconds

NEW_YORK = "America/New_York"


def at(text):
    return microseconds(datetime.fromisoformat(text))


@pytest.mark.parametrize(
    ("window", "zone", "time", "label", "hours"),
    [
        ("1d", NEW_YORK, "2013-01-02T03:00Z", "2013-01-01", 24),
        ("1d", NEW_YORK, "2013-03-10T12:00Z", "2013-03-10", 23),
        ("1d", NEW_YORK, "2013-11-03T12:00Z", "2013-11-03", 25),
        ("1h", NEW_YORK, "2013-11-03T05:30Z", "2013-11-03T01:00:00-04:00", 1),
        ("1h", NEW_YORK, "2013-11-03T06:30Z", "2013-11-03T01:00:00-05:00", 1),
        ("6h", NEW_YORK, "2013-03-10T08:00Z", "2013-03-10T00:00:00-05:00", 5),
        ("1d", "America/Sao_Paulo", "2017-10-15T12:00Z", "2017-10-15", 23),
        ("1h", "Asia/Kolkata", "2020-01-01T00:00Z", "2020-01-01T05:00:00+05:30", 1),
        ("1w", "UTC", "2024-01-07T23:59Z", "2024-01-01", 168),
        ("1mo", "UTC", "2024-02-29T10:00Z", "2024-02", 29 * 24),
        ("3mo", "UTC", "2023-05-20T10:00Z", "2023-04", 91 * 24),
        ("1y", "Asia/Tokyo", "1959-12-31T16:00Z", "1960", 366 * 24),
    ],
)
def test_windows_follow_the_wall_clock(window, zone, time, label, hours):
    calendar = Calendar(window, zone)
    start = calendar.start(at(time))
    assert calendar.label(start) == label
    assert calendar.end(start) - start == hours * HOUR


@given(
    st.sampled_from(["10s", "1h", "90m", "6h", "1d", "1w", "1mo", "1y", "100y"]),
    st.sampled_from(["UTC", NEW_YORK, "America/Havana", "Australia/Lord_Howe", "Pacific/Apia"]),
    st.lists(
        st.integers(EARLIEST, LATEST - 1)
        | st.integers(at("2011-11-05T00:00Z"), at("2011-11-07T00:00Z"))
        | st.integers(at("2011-12-29T00:00Z"), at("2012-01-01T00:00Z"))
    ),
)
def test_windows_tile_time(window, zone, times):
    calendar = Calendar(window, zone)
    for time, start in zip(times, calendar.starts(np.array(times, np.int64)), strict=True):
        end = calendar.end(time)
        assert start <= time < end
        assert calendar.start(time) == calendar.start(start) == calendar.start(end - 1) == start
        assert calendar.start(end) == end


def test_a_window_without_a_unit_counts_steps():
    calendar = Calendar("5")
    assert calendar.starts(np.array([0, 4, 5, -1])).tolist() == [0, 0, 5, -5]
    assert calendar.label(5) == "5"


def test_readers_need_neither_numba_nor_polars():
    code = "import sys, tensortide.config.root; assert not {'numba', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
