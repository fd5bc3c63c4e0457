import numpy as np
import pytest

from support.events import configure, decode
from support.states import assert_same_state, copy_state
from tensortide.config.root import load_config
from tensortide.coverage import Coverage
from tensortide.errors import InputError
from tensortide.evaluation.run import evaluate
from tensortide.ingest.events.indexer import Indexer
from tensortide.stream import Stream


def learn(config, rows, stream=None):
    stream = stream or Stream(config)
    stream.learn(decode(config, rows))
    return stream


def users(stream):
    return set(stream.state.ids[0]) - {""}


def visits(steps, new=20):
    """Each visitor comes in two windows."""
    return [
        (f"v{step - age}-{n}", f"i{(n + age) % 7}", step)
        for step in steps
        for age in (0, 1)
        for n in range(new)
    ]


def test_silence_is_counted_in_calendar_windows():
    config = configure(window="1", expire={"u": 3})
    stream = learn(config, [("a", 1, 0), ("b", 1, 0), ("b", 1, 2)])
    assert users(stream) == {"a", "b"}
    assert users(learn(config, [("c", 1, 3)], stream)) == {"b", "c"}
    assert users(learn(config, [("d", 1, 5), ("old", 1, 1)], stream)) == {"c", "d"}
    assert stream.state.ids[1] == ["1"]


def test_a_late_event_counts_at_its_own_time():
    config = configure(window="1", expire={"u": 3})
    stream = learn(config, [("a", 1, step) for step in range(3)])
    batch = decode(config, [("late", 1, 1), ("both", 1, 1), ("both", 2, 3)])
    stream.apply(Indexer(config, stream.state).index(batch))
    assert users(stream) == {"a", "late", "both"}
    assert users(learn(config, [("z", 1, 4)], Stream(config, stream.state))) == {"a", "both", "z"}


def test_nothing_expires_by_default_and_a_new_rule_counts_from_now():
    stream = learn(configure(window="1"), [("a", 1, 0), ("b", 1, 50)])
    assert users(stream) == {"a", "b"}
    config = configure(window="1", expire={"u": 2})
    stream = learn(config, [("c", 1, 51)], Stream(config, stream.state))
    assert users(stream) == {"a", "b", "c"}
    assert users(learn(config, [("c", 1, 52)], stream)) == {"c"}


@pytest.mark.parametrize("span", [4, 40])
def test_rows_level_off_and_a_restart_changes_nothing(span):
    config = configure({"rank": 2}, window="1", expire={"u": span})
    stream = learn(config, visits(range(2 * span)))
    resumed, sizes = Stream(config, copy_state(stream.state)), len(stream.state.ids[0])
    entries = stream.state.meta["history/0-1/used"]
    for each in stream, resumed:
        learn(config, visits(range(2 * span, 3 * span)), each)
    assert_same_state(resumed.state, stream.state)
    assert len(stream.state.ids[0]) == sizes <= 20 * (span + 2 + span // 16)
    assert stream.state.meta["history/0-1/used"] <= 1.1 * entries
    assert {name for name, *_ in visits(range(2 * span, 3 * span))} <= users(stream)


def test_a_files_events_stay_covered_once_their_ids_have_expired():
    config = configure({"rank": 2}, window="1", expire={"u": 2})
    stream = learn(config, visits(range(6, 10)), learn(config, visits(range(6))))
    events, coverage = decode(config, visits(range(10))), Coverage(stream.state)
    covered = coverage.in_spans(events)
    assert 0 < covered.mean() < 1
    covered[coverage.among_newest(events)[0]] = True
    assert np.all(covered)


def test_a_span_is_rounded_up_to_windows(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(
        'name = "a"\n[events]\nmodes = ["cart.id", "i"]\ntime = "t"\nwindow = "1w"\n'
        'expire = { cart.id = "90d", i = 3 }'
    )
    assert load_config(path).events.expiry_windows == {0: 13, 1: 3}


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"expire": {"x": "1d"}}, "not one of the modes"),
        ({"expire": {"u": "soon"}}, "neither a time"),
        ({"expire": {"u": 0}}, "neither a time"),
        ({"expire": {"u": "1d"}, "window": "1"}, "number of windows"),
    ],
)
def test_a_wrong_rule_is_refused(events, message):
    with pytest.raises(InputError, match=message):
        configure(**events)


def test_evaluate_is_not_misled_by_reused_rows():
    rows = [(f"u{(3 * step + n) % 12}", f"i{n}", step) for step in range(10) for n in range(3)]
    configs = (configure({"rank": 2}, window="1", expire=rule) for rule in ({}, {"u": 1}))
    plain, expiring = (evaluate([config], decode(config, rows)) for config in configs)
    assert expiring == plain
