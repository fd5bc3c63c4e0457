import numpy as np
import pytest

from support.events import configure, decode
from support.states import assert_same_state, copy_state
from support.stored_models import FOLDER
from tensortide import EventModel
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
    rows.add([step], [events])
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
    assert rows._first == 0
    assert not rows.expired(np.arange(live[0] - day, live[-1])).any()


def test_rows_level_off_whatever_the_order_and_no_retained_window_is_refused():
    rng, rows, now = np.random.default_rng(0), added([5000]), 5000
    for backfill in range(4000):
        now += backfill > 500 and rng.random() < 0.1
        assert add(rows, now)
        assert add(rows, now - int(rng.integers(10)))
        add(rows, backfill)
        assert rows._rows[now] - rows._first < 130
        assert len(rows._held) <= 120
    assert len(rows._held) <= 20


def test_a_stray_far_ahead_retires_nothing_and_goes_in_its_turn():
    rows = added(range(20))
    assert add(rows, 50_000_000, events=1)
    assert rows._first == 10
    assert all(add(rows, step) for step in (12, *range(20, 60)))
    assert (len(rows._held), rows._retired) == (10, 49)


def test_a_quiet_stream_moves_the_clock_after_a_long_pause():
    rows = added(range(20))
    for step in range(1000, 1005):
        assert add(rows, step, events=1)
    assert [start for start, _ in rows._held] == list(range(1000, 1005))
    assert rows._first == 20


@pytest.mark.parametrize("events", [1, 5, 50])
@pytest.mark.parametrize("stray", [-50_000_000, 50_000_000])
@pytest.mark.parametrize("place", [0, 1, 2, 30])
def test_one_stray_never_keeps_the_clock(place, stray, events):
    rows = added(range(place), events=events)
    add(rows, stray, events=1)
    assert rows.newest == place - 1 or place * events < 3
    assert all(add(rows, step, events) for step in range(place, 200))
    assert [start for start, _ in rows._held] == list(range(190, 200))
    assert (rows.newest, rows._retired) == (199, 189)


def test_a_stray_of_long_ago_does_not_make_the_stream_older():
    rows = added(range(5))
    assert rows.add([-9000], [1])[1].positions == [(0, 4, 4)]
    assert rows.add([-8000], [50])[1].positions == [(-8000, 4, 4)]


def test_a_stream_with_long_pauses_is_followed_at_every_event():
    rows = added(range(0, 5000, 500), events=1)
    for step in range(5000, 10_000, 500):
        assert add(rows, step, events=1) and rows.newest == step


@pytest.mark.parametrize(("place", "stray"), [(0, 60), (0, -9000), (1, -9000), (9, 60), (9, 9000)])
def test_after_a_stray_the_model_goes_on_in_the_present(place, stray):
    model, rng = EventModel(["u", "i"], "t", "1", rank=2, retention=10), np.random.default_rng(0)
    for step in range(30):
        if step == place:
            model.learn({"u": [1], "i": [0], "t": [10_000 + stray]})
        count = rng.poisson(1000 if step == 28 else 200)
        users, items = rng.integers(20, size=count), step // 10 * 5 + rng.integers(5, size=count)
        model.learn({"u": users, "i": items, "t": np.full(count, 10_000 + step)})
    status = model.status()
    assert (status.latest_window, status.late) == ("10029", place == 1)
    assert set(model.top("i", k=5).ids) == set(map(str, range(10, 15)))
    assert [(a.window, a.kind) for a in model.anomalies(k=1)] == [("10028", "surge")]


def visit(model, step, users):
    model.learn({"u": users, "i": np.arange(len(users)) % 3, "t": np.full(len(users), step)})


def test_a_window_that_began_with_a_stray_is_learnt_at_its_own_time():
    model, usual = EventModel(["u", "i"], "t", "1", rank=2, retention=12), np.arange(50)
    for step, users in [
        *((n, usual) for n in range(4)),
        (14, [1]),
        *((n, usual) for n in range(4, 14)),
    ]:
        visit(model, step, users)
    visit(model, 14, np.tile(usual, 3))
    assert model.status().latest_window == "14"
    assert model.factor("t")[0] == list(map(str, range(3, 15)))
    assert model.predict({"u": 1, "i": 1, "t": 14}).values > 1
    for step in range(15, 40):
        visit(model, step, usual)
    assert model.factor("t")[0] == list(map(str, range(28, 40)))


@pytest.mark.parametrize(("then", "is_kept"), [([17], True), (range(4, 12), False)])
def test_the_ids_of_a_stray_expire_by_whether_the_clock_follows_it(then, is_kept):
    model = EventModel(["u", "i"], "t", "1", rank=2, expire={"u": "6"})
    for step in (0, 1, 2, 3, 16, *then):
        visit(model, step, [999] if step == 16 else np.arange(50))
    assert ("999" in model.factor("u")[0]) == is_kept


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
