import numpy as np

from support.events import configure, decode
from support.states import assert_same_state, copy_state
from support.stored_models import FOLDER
from tensortide.ingest.events.indexer import Indexer
from tensortide.ingest.events.time_rows import TimeRows
from tensortide.state import State
from tensortide.state.migrations.time_rows import record_positions
from tensortide.state.schema.events import WINDOWS
from tensortide.state.schema.model import TIME_POSITIONS
from tensortide.store.model_file import load_model
from tensortide.stream import Stream

CONFIG = configure({"rank": 2, "loss": "gaussian", "solver": "dtd"}, window="1", retention=10)


def added(steps, retention=10, events=50):
    rows = TimeRows(configure(window="1", retention=retention), State())
    for step in steps:
        add(rows, step, events)
    return rows


def add(rows, step, events=50):
    """Whether the window was taken."""
    if rows.expired(np.array([step]))[0]:
        return False
    rows.add([step], events)
    rows.retire()
    return True


def learn(steps, state=None):
    indexer, stream = Indexer(CONFIG, state), Stream(CONFIG, state)
    for step in steps:
        stream.apply(indexer.index(decode(CONFIG, [("a", 1, step), ("b", 2, step)])))
    return stream.state


def test_retention_counts_empty_windows():
    assert WINDOWS.get(learn([0, 1, 5, 6, 15])).data[:, 0].tolist() == [6, 15]


def test_a_backfill_behind_live_events_is_learnt_whole_and_retires_nothing():
    day, live = 1440, range(20_000, 20_180)
    rows = added(live, retention=10_000)
    assert all(add(rows, step) for step in range(live[0] - 8 * day, live[0]))
    assert rows.first == 0
    assert not rows.expired(np.arange(live[0] - day, live[-1])).any()


def test_rows_level_off_whatever_the_order_and_no_retained_window_is_refused():
    rng, rows, now = np.random.default_rng(0), added([5000]), 5000
    for backfill in range(4000):
        now += backfill > 500 and rng.random() < 0.1
        assert add(rows, now)
        assert add(rows, now - int(rng.integers(10)))
        add(rows, backfill)
        assert rows.rows([now])[0] - rows.first < 130
        assert len(rows._held) <= 120
    assert len(rows._held) <= 20


def test_a_stray_far_ahead_retires_nothing_and_goes_in_its_turn():
    rows = added(range(20))
    assert add(rows, 50_000_000, events=1)
    assert rows.first == 10
    assert all(add(rows, step) for step in (12, *range(20, 60)))
    assert (len(rows._held), rows.retired) == (10, 49)


def test_a_quiet_stream_moves_the_clock_after_a_long_pause():
    rows = added(range(20))
    for step in range(1000, 1005):
        assert add(rows, step, events=1)
    assert rows.rows(list(range(1000, 1005))).tolist() == list(range(20, 25))
    assert rows.first == 20


def test_a_restart_in_a_backfill_changes_nothing():
    steps = [40, 41, *range(20, 40), 42, 55, 47, 56]
    assert_same_state(learn(steps[9:], copy_state(learn(steps[:9]))), learn(steps))


def test_the_windows_of_format_1_get_their_places_on_the_calendar():
    positions = TIME_POSITIONS.get(load_model(FOLDER / "format-1" / "poisson.npz"))
    assert positions.data.tolist() == [[row] * 3 for row in range(4, 16)]

    state = learn([40, 45, 38, 46])
    expected = TIME_POSITIONS.get(state).data - [3, 3, 0]
    record_positions(state)
    np.testing.assert_array_equal(TIME_POSITIONS.get(state).data, expected)
    assert WINDOWS.get(learn([54], state)).data[:, 0].tolist() == [45, 38, 46, 54]
