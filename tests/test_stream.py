import copy

import numpy as np
import polars as pl
import pytest

from support.events import VALUED, configure, decode
from support.shop import shop_rows
from support.states import assert_same_state
from support.stored_models import CELLS, family_config
from tensortide import Client
from tensortide.errors import DivergedError, InputError
from tensortide.ingest.events.indexer import Indexer
from tensortide.ingest.frames import read_frame
from tensortide.state.compatibility import check_compatible
from tensortide.store.model_file import load_model, save_model
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream, fit_events

MODEL = {"rank": 2, "loss": "gaussian", "solver": "dtd"}


class Diverging:
    def open(self, entries):
        raise DivergedError


def traffic(config, windows):
    rows = [(u, (u + t) % 3, 10 * t, 1 + u) for t in windows for u in range(2 + t % 4)]
    return decode(config, rows)


def run(config, events, state=None):
    indexer, stream = Indexer(config, state), Stream(config, state)
    for _, part in events.by_window():
        stream.apply(indexer.index(part))
    return stream


def test_fit_keeps_every_window_and_the_services_only_the_newest():
    config = configure(MODEL, window="10s", retention=5)
    events = traffic(config, range(12))
    whole, recent = fit_events(config, events), run(config, events)
    assert whole.counts == recent.counts
    assert whole.counts == {"events": len(events), "rejected": 0, "late": 0, "windows": 12}
    assert recent.state.tables["windows"].data[:, 0].tolist() == [t * 10**7 for t in range(7, 12)]
    assert [len(stream.model.factors[-1]) for stream in (whole, recent)] == [12, 5]
    np.testing.assert_allclose(recent.model.factors[0], whole.model.factors[0], atol=1e-3)


def test_a_stored_stream_goes_on_exactly(tmp_path):
    config = configure(MODEL, window="10s", retention=5)
    save_model(run(config, traffic(config, range(8))).state, tmp_path / "model.npz")
    state = load_model(tmp_path / "model.npz")
    assert Indexer(config, state).expired(np.array([2, 3]) * 10**7).tolist() == [True, False]
    resumed = run(config, traffic(config, range(8, 12)), state)
    straight = run(config, traffic(config, range(12)))
    assert (resumed.counts, resumed.state.ids) == (straight.counts, straight.state.ids)
    for ours, theirs in zip(resumed.model.factors, straight.model.factors, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_late_event_corrects_its_own_window():
    config = configure(MODEL, window="10s", **VALUED)
    stream = run(config, decode(config, [("a", "x", t, 4) for t in (0, 10, 20)]))
    run(config, decode(config, [("a", "x", 15, 6)]), stream.state)
    assert stream.model.predict([[0, 0, t] for t in range(3)]) == pytest.approx([4, 10, 4], 0.01)
    assert (stream.counts["late"], stream.counts["windows"]) == (1, 3)


def test_a_window_that_fails_leaves_the_state_as_it_was():
    config = configure(MODEL, window="10s", **VALUED)
    stream = run(config, traffic(config, range(3)))
    state, before = stream.state, copy.deepcopy(stream.state)
    window = Indexer(config, state).index(decode(config, [("new", "new", 99, 1)]))
    stream.model.backend = Diverging()
    with pytest.raises(DivergedError):
        stream.apply(window)
    assert (state.meta, state.ids) == (before.meta, before.ids)
    np.testing.assert_equal(state.arrays, before.arrays)
    np.testing.assert_equal(*({n: t.data for n, t in s.tables.items()} for s in (state, before)))


@pytest.mark.parametrize(
    ("model", "events", "named"),
    [
        ({"rank": 3}, {}, "rank is 2 there and 3 here"),
        ({"loss": "poisson", "solver": "auto"}, {}, "loss is 'gaussian' there and 'poisson' here"),
        ({}, {"modes": ["i", "u"]}, "modes"),
        ({}, {"window": "1h"}, "window is '1d' there and '1h' here"),
        ({}, {"timezone": "Europe/Paris"}, "timezone"),
    ],
)
def test_a_state_made_with_other_settings_is_refused(model, events, named):
    state = Stream(configure(MODEL)).state
    before = copy.deepcopy(state.meta)
    with pytest.raises(InputError, match=named):
        Stream(configure(MODEL | model, **events), state)
    assert state.meta == before


def test_a_file_with_other_settings_is_named(tmp_path):
    state = Stream(configure({"rank": 2})).state
    with pytest.raises(InputError, match=r"m\.npz was made .* rank is 2 there .* match the file"):
        check_compatible(configure(), state, tmp_path / "m.npz")


def test_settings_that_only_steer_may_change():
    state = Stream(configure(MODEL)).state
    stream = Stream(configure(MODEL | {"forgetting": 0.5}, retention=7), state)
    assert stream.model.settings.forgetting == 0.5


@pytest.mark.parametrize("rank", [2, 20])
def test_readers_and_the_stream_carry_on_through_a_resize(rank, name, redis_url):
    config = family_config("poisson", name, redis_url)
    store, client = RedisStore(config.redis, name), Client(redis_url, name)
    store.claim()
    stream = Stream(config)
    stream.learn(read_frame(config, pl.DataFrame(shop_rows(range(10)))).events)
    store.commit(stream.state)
    client.top("item", {"user": "cook1"})
    client.predict(CELLS)

    stream.resize(rank)
    for days in range(0), range(10, 13):
        if days:
            stream.learn(read_frame(config, pl.DataFrame(shop_rows(days))).events)
        store.commit(stream.state)
        local = Client.from_state(stream.state)
        assert client.rows("item", "pan0").shape == (1, rank)
        np.testing.assert_allclose(client.predict(CELLS).values, local.predict(CELLS).values, 1e-5)
        assert client.top("item", {"user": "cook1"}).ids == local.top("item", {"user": "cook1"}).ids
    assert_same_state(store.load(), stream.state)
