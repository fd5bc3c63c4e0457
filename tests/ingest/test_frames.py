from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from support.events import VALUED, configure, listed
from tensortide.errors import InputError
from tensortide.ingest.frames import read_frame


def test_a_pandas_frame_as_it_comes():
    frame = pd.DataFrame(
        {
            "U": [7.0, 8.0, None],
            "i": ["a", 5, float("nan")],
            "v": pd.array([1, 2, None], "Int64"),
            0: [object()] * 3,
        },
        pd.to_datetime(["1970-01-02T01:00+01:00"] * 3).rename("t"),
    )
    found = read_frame(configure(**VALUED), frame)
    assert listed(found.events) == [("7", "a", 86_400, 1), ("8", "5", 86_400, 2)]
    assert [(fault.reason, fault.rows.tolist()) for fault in found.faults] == [
        ("field 'u' is missing", [2])
    ]


@pytest.mark.parametrize(
    "times",
    [
        pd.period_range("1970-01-02", periods=2, freq="D"),
        [datetime(1970, 1, 2), "1970-01-03"],
        pd.Series([pd.Timestamp("1970-01-02T01:00+01:00"), "1970-01-03"], dtype=object),
    ],
)
def test_periods_and_columns_of_mixed_objects(times):
    frame = pd.DataFrame({"u": [np.int64(7), "guest"], "i": "a", "t": times})
    events = read_frame(configure(), frame).events
    assert listed(events) == [("7", "a", 86_400, 1), ("guest", "a", 172_800, 1)]


@pytest.mark.parametrize("frame", [[], pd.DataFrame(columns=list("uit")), dict.fromkeys("uit", ())])
def test_an_empty_frame_has_no_events(frame):
    assert len(read_frame(configure(), frame).events) == 0


@pytest.mark.parametrize(
    ("frame", "cause"),
    [({"u": [1], "x": [1]}, "no column 'i', only 'u', 'x'"), ("a.csv", "not str")],
)
def test_what_is_no_frame_of_events_is_refused(frame, cause):
    with pytest.raises(InputError, match=cause):
        read_frame(configure(), frame)
