"""`fit`, `restore`, and then a topic that repeats the file."""

import json
from collections import Counter

import numpy as np
import pytest

from support.events import configure, decode
from tensortide import coverage
from tensortide.config.connections import RedisConfig
from tensortide.ingest.events.decoder import Decoded
from tensortide.state import State, Table
from tensortide.state.migrations.coverage import cover_fitted_windows
from tensortide.state.schema.events import EVENTS
from tensortide.store.redis_store import RedisStore
from tensortide_services.kafka.message_columns import MessageColumns
from tensortide_services.runtime.overlap import Overlap

CONFIG = configure(window="10")


def stream(count, disorder=0):
    """So few ids and times that most events have twins."""
    rng = np.random.default_rng(0)
    times = np.arange(count) // 20 + rng.integers(disorder + 1, size=count)
    return [(f"u{rng.integers(3)}", f"i{rng.integers(2)}", int(time)) for time in times]


@pytest.fixture
def restored(redis_url, name, monkeypatch):
    """Records each list of rows as a file, and gives the store that holds the record."""
    monkeypatch.setattr(coverage, "_FEWEST_LISTED", 150)

    def restore(*files):
        state = State()
        EVENTS.set(state, CONFIG.events)
        for rows in files:
            recorder = coverage.CoverageRecorder(state, lambda e: [np.zeros(len(e), int)] * 2)
            for _, window in decode(CONFIG, rows).by_window():
                recorder.add(window)
            recorder.close()
        store = RedisStore(RedisConfig(redis_url), name)
        store.claim()
        store.commit(state)
        return store

    return restore


def judge(store, rows, partition=0):
    """The rows that are learnt, and those that become dead letters."""
    offsets = np.arange(len(rows))
    messages = MessageColumns(
        ["t"], np.full(len(rows), partition), offsets, offsets, offsets, [], []
    )
    decoded, doubtful = Overlap(store).leave_out(Decoded(decode(CONFIG, rows), []), messages)
    assert len(decoded.events) + decoded.filtered + len(doubtful) == len(rows)
    return [rows[source] for source in decoded.events.sources], [rows[n] for n in doubtful]


def kept(store, rows, partition=0):
    return judge(store, rows, partition)[0]


@pytest.mark.parametrize("disorder", [0, 3])
@pytest.mark.parametrize("topic_from", [0, 555, 1450])
@pytest.mark.parametrize("frames", [1, 7])
def test_a_file_cut_anywhere_and_its_topic_give_each_event_once(
    restored, disorder, topic_from, frames
):
    rows, cut = stream(2000, disorder), 1510
    step = -(-cut // frames)
    store = restored(*(rows[:cut][n : n + step] for n in range(0, cut, step)))
    # From where the topic has every event of a time, as one that is cut by retention has.
    topic = [row for n, row in enumerate(rows) if n >= cut or row[2] >= topic_from // 20]
    by_partition = [kept(store, topic[p::3], p) for p in range(3)]
    assert Counter(row for part in by_partition for row in part) == Counter(rows[cut:])
    assert [kept(store, topic[p::3], p) for p in (2, 1, 0)] == by_partition[::-1]


def test_events_before_the_file_and_in_its_gaps_are_kept(restored):
    rows = stream(2000)
    file = [row for row in rows if 13 <= row[2] < 30 or row[2] >= 50]
    assert Counter(kept(restored(file), rows)) == Counter(rows) - Counter(file)


def test_events_that_the_file_lacks_in_its_older_windows_are_dead_letters(restored):
    rows, lacking = stream(2000), [("new", "i0", 5), ("new", "i1", 42)]
    learnt, dead = judge(restored(rows), [*lacking, ("new", "i0", 97), rows[-30]])
    assert (learnt, dead) == ([("new", "i0", 97)], lacking)


def test_a_topic_that_begins_amid_the_last_date_loses_nothing(restored):
    rows = stream(2000)
    learnt, dead = judge(restored(rows[:1510]), rows[1510:])
    assert dead
    assert Counter(learnt + dead) == Counter(rows[1510:])


def test_fingerprints_are_the_same_in_every_release():
    assert coverage.fingerprints(decode(CONFIG, [("ann", "tea", 5)])).tolist() == [
        -5547282426825161178
    ]


def test_a_fitted_model_of_format_1_covers_all_its_windows_but_the_last():
    state = State(tables={"windows": Table.of(np.array([[0], [10], [20]]), 0)})
    cover_fitted_windows(state)
    events = decode(CONFIG, [("u", "i", time) for time in (-1, 0, 19, 20)])
    assert coverage.Coverage(state).in_spans(events).tolist() == [False, True, True, False]


def test_the_services_learn_only_what_the_file_lacked(deploy, cli, tmp_path):
    rows = [dict(zip(("user", "item", "t"), row, strict=True)) for row in stream(900)]
    first, whole, model = (tmp_path / file for file in ("first.jsonl", "all.jsonl", "model.npz"))
    first.write_text("\n".join(map(json.dumps, rows[:510])))
    whole.write_text("\n".join(map(json.dumps, rows)))
    deployment = deploy(pipeline={"local_below": None})
    cli("fit", first, "--config", deployment.path, "--out", model)
    said = cli("restore", "--config", deployment.path, "--model", model).stderr
    assert "up to 1970-01-01 00:00:25" in said
    cli("produce", whole, "--config", deployment.path)
    deployment.start_all()
    deployment.wait_for_events(900, rejected=10)
    assert any("leaving out events" in process.output for process in deployment.processes)
    letters = deployment.dead_letters()
    assert [json.loads(letter["value"])["t"][-3:] for letter in letters] == ["25Z"] * 10
    assert "may or may not" in letters[0]["reason"]
