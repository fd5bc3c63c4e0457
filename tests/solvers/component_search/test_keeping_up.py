import numpy as np
import pytest

from support.patterns import ALWAYS, Patterns, full
from tensortide import StreamingCP
from tensortide.solvers import replay_buffer
from tensortide.solvers.component_search import solver
from tensortide.state.schema.solvers import REPLAY_ENTRIES

pytestmark = pytest.mark.parametrize("loss", ["poisson", "gaussian"])


def assert_takes_a_place(model, patterns, start, stop):
    """The last pattern gets a component, while the first two keep their index and signs."""
    before = patterns.cosines(patterns.feed(model, range(start)))
    places = np.abs(before.prod(axis=0)).argmax(axis=1)[:2]
    for step in range(start, stop):
        now = patterns.cosines(patterns.feed(model, [step]))
        assert (now[:, [0, 1], places] * before[:, [0, 1], places] > 0.5).all()
    assert (patterns.match(model)[[0, 1], places] > 0.95).all()
    assert patterns.match(model)[-1].max() > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_pattern_that_starts_late_gets_a_component(loss, seed):
    patterns = Patterns([ALWAYS, ALWAYS, range(60, 100)], seed)
    assert_takes_a_place(StreamingCP(3, loss=loss, seed=seed), patterns, 60, 100)


@pytest.mark.parametrize(("end", "start"), [(50, 50), (40, 80), (300, 300)])
@pytest.mark.parametrize("half_life", [None, 10])
def test_a_stale_component_is_reused(loss, end, start, half_life):
    patterns = Patterns([ALWAYS, ALWAYS, range(end), range(start, 1000)])
    model = StreamingCP(3, loss=loss, half_life=half_life)
    assert_takes_a_place(model, patterns, start, start + 60)


def test_a_stale_component_stays_while_nothing_needs_its_place(loss):
    patterns = Patterns([ALWAYS, ALWAYS, range(40)])
    model = patterns.feed(StreamingCP(3, loss=loss), range(150))
    assert patterns.match(model).max(axis=1).min() > 0.95


def test_batches_too_large_to_keep_are_searched_themselves(loss, monkeypatch):
    monkeypatch.setattr(replay_buffer, "MAX_ENTRIES", 10)
    patterns = Patterns([ALWAYS, ALWAYS, range(30, 100)])
    model = patterns.feed(StreamingCP(3, loss=loss), range(100))
    assert patterns.match(model).max(axis=1).min() > 0.9
    assert not len(REPLAY_ENTRIES.get(model.state).data)


def test_one_step_at_a_time_ends_as_well_as_all_at_once(loss):
    patterns = Patterns([ALWAYS] * 5)
    batches = [patterns.batch(step) for step in range(80)]
    streamed, static = StreamingCP(5, loss=loss), StreamingCP(5, loss=loss)
    for batch in batches:
        streamed.partial_fit(*batch)
    static.partial_fit(*map(np.concatenate, zip(*batches, strict=True)))
    assert patterns.match(static).max(axis=1).min() > 0.98
    assert np.linalg.norm(full(streamed) - full(static)) < 0.05 * np.linalg.norm(full(static))


def test_a_huge_value_bends_no_other_component(loss):
    patterns = Patterns([ALWAYS] * 3)
    model = patterns.feed(StreamingCP(4, loss=loss), range(40))
    coords, values = patterns.batch(40)
    model.partial_fit([*coords, [45, 45, 40]], [*values, 1e7], trusted=True)
    assert model.predict([[45, 45, 40]]) == pytest.approx([1e7], rel=0.01)
    assert patterns.match(patterns.feed(model, range(41, 50))).max(axis=1).min() > 0.95


def test_only_a_burst_that_rivals_a_component_is_searched_at_once(loss, monkeypatch):
    patterns = Patterns([ALWAYS] * 3)
    model = patterns.feed(StreamingCP(4, loss=loss), range(400))
    searched, search = [], solver.search

    def recording(candidate, *rest):
        searched.append(candidate.entries.rows[-1].tolist())
        return search(candidate, *rest)

    monkeypatch.setattr(solver, "search", recording)
    for step, burst in (400, 100), (401, 40_000):
        coords, values = patterns.batch(step)
        model.partial_fit([*coords, [45, 45, step]], [*values, burst], trusted=True)
    assert [steps for steps in searched if len(steps) == 1] == [[401]]


def test_a_step_counts_half_after_a_half_life(loss):
    model = StreamingCP(1, loss=loss, half_life=20, forgetting=1)
    for step in range(220):
        model.partial_fit([[0, 0, step], [0, 1, step]], [100, 10 if step < 200 else 12])
    first, second = model.factors[1][:, 0]
    assert second / first == pytest.approx(0.11, rel=0.01)
    assert model.predict([[0, 0, 0], [0, 0, 219]]) == pytest.approx([100, 100], rel=0.02)
