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
