from itertools import permutations

import pytest

from support.events import configure, decode
from support.states import copy_state
from tensortide.ingest.events import readings
from tensortide.ingest.events.indexer import Indexer
from tensortide.state.schema.events import READINGS
from tensortide.stream import Stream

CONFIG = configure({"rank": 2}, window="1h", value="v", missing="unknown", retention=3)
MINUTE, HOUR = 60, 3600


def learn(*batches, state=None):
    """Each batch is learnt after a restart. Also returns the values that the solver was given."""
    for rows in batches:
        state = state and copy_state(state)
        indexer, stream = Indexer(CONFIG, state), Stream(CONFIG, state)
        fit, given = stream.model.fit_entries, []
        stream.model.fit_entries = lambda e, _, fit=fit, given=given: (
            given.append(e.values) or fit(e)
        )
        stream.apply(indexer.index(decode(CONFIG, rows)))
        state = stream.state
    return stream, given[0].tolist()


@pytest.mark.parametrize("order", list(permutations([(5, 9), (55, 2), (55, 1)])))
def test_the_later_reading_wins_whenever_it_arrives(order):
    stream, _ = learn(*([("a", "x", minute * MINUTE, value)] for minute, value in order))
    assert stream.model.predict([[0, 0, 0]]) == pytest.approx(2, rel=0.01)
    assert stream.counts["events"] == 3


def test_only_the_cells_with_a_later_reading_keep_their_value():
    first = [("a", "x", 50 * MINUTE, 1), ("a", "y", 10 * MINUTE, 2), ("b", "x", 50 * MINUTE, 3)]
    second = [("a", "x", HOUR + 50 * MINUTE, 4)]
    late = [(user, item, 30 * MINUTE, 7) for user in "ab" for item in "xy"]
    _, given = learn(first, second, [*late, ("a", "x", 2 * HOUR, 8)])
    assert given == [1, 8, 7, 3, 7]


def test_the_times_kept_level_off(monkeypatch):
    hours = [[(user, "x", hour * HOUR, 1) for user in "abc"] for hour in range(6)]
    assert len(READINGS.get(learn(*hours)[0].state).data) == 9
    monkeypatch.setattr(readings, "MAX_READINGS", 4)
    assert len(READINGS.get(learn(*hours)[0].state).data) == 4


def test_an_erased_row_has_no_readings():
    stream, _ = learn([("a", "x", 50 * MINUTE, 1), ("b", "x", 50 * MINUTE, 3)])
    stream.erase(0, stream.state.ids[0][0])
    _, given = learn([(user, "x", MINUTE, 7) for user in "ab"], state=stream.state)
    assert given == [7, 3]
