import numpy as np

from tensortide.solvers.component_search.schedule import after_batch, after_search, is_oversized
from tensortide.solvers.component_search.search import SearchResult
from tensortide.solvers.component_search.staleness import assess_staleness
from tensortide.solvers.matching import match_components
from tensortide.solvers.replay_buffer import MAX_BATCHES
from tensortide.state.schema.solvers import SearchSchedule


def searches(fits, paid_off=False, rows=1000, entries=100_000):
    schedule, batches = SearchSchedule(), []
    for batch, fit in enumerate(fits):
        schedule = after_batch(schedule, batch, fit, 1.0)
        if batch >= schedule.due:
            batches.append(batch)
            schedule = after_search(schedule, batch, entries, rows, SearchResult(paid_off, 0))
    return batches


def test_searches_thin_out_on_a_steady_stream():
    batches = searches(np.random.default_rng(0).normal(0.5, 0.01, 2000))
    assert batches[:3] == [0, 1, 2]
    assert len(batches) < 40


def test_cheap_searches_thin_out_with_age_but_leave_out_no_batch():
    batches = np.array(searches([0.5] * 3000, entries=1000))
    assert np.diff(batches[batches < 200]).max() == 24
    assert np.diff(batches)[-1] == np.diff(batches).max() == MAX_BATCHES


def test_while_searches_pay_every_batch_is_in_one():
    assert np.diff(searches([0.5] * 1000, paid_off=True)).max() <= MAX_BATCHES


def test_searches_that_rewrite_many_rows_are_rarer():
    few, many = (len(searches([0.5] * 2000, True, rows)) for rows in (1000, 200_000))
    assert many < few / 3


def test_a_drop_in_fit_brings_a_search_soon():
    assert not any(400 <= batch < 406 for batch in searches([0.5] * 420))
    assert any(400 <= batch < 406 for batch in searches([0.5] * 400 + [0.4] * 20))


def test_a_fit_that_keeps_falling_cannot_make_every_batch_search():
    assert len(searches(-(1.05 ** np.arange(600)))) < 80


def test_one_huge_batch_hides_no_later_one_but_a_new_level_becomes_usual():
    usual = SearchSchedule(size=1.0)
    after_one = after_batch(usual, 100, 0.5, 1e4)
    assert is_oversized(after_one, 5.0)
    assert not is_oversized(after_batch(after_one, 101, 0.5, 1e4), 1e3)


def test_an_oversized_batch_is_measured_against_the_usual_size():
    usual = after_batch(SearchSchedule(), 0, 0.5, 10.0)
    assert is_oversized(usual, 500.0)
    assert not is_oversized(usual, 30.0)
    assert not is_oversized(SearchSchedule(), 500.0)


def test_the_most_alike_pairs_are_matched_first():
    similarity = np.array([[0.1, 0.6, 0.0], [0.0, 0.9, 0.0], [0.0, 0.0, 0.0]])
    assert match_components(similarity).tolist() == [0, 1, 2]
    assert match_components(similarity[:, ::-1]).tolist() == [2, 1, 0]
    assert match_components(np.ones((3, 3))).tolist() == [0, 1, 2]
    assert match_components(similarity[:2, ::-1]).tolist() == [2, 1]
    assert match_components(np.array([[0.1, 0.2, 0.9]])).tolist() == [2]


def staleness(known, extra, overlap=0.0):
    activity = np.column_stack([known, extra]).astype(float)
    overlaps = np.array([[1, overlap], [overlap, 1]])
    return assess_staleness(activity[:-30, :1], activity[-30:], activity.sum(axis=0), overlaps)


ENDED, STARTED = [1] * 100 + [0] * 20, [0] * 100 + [1] * 20


def test_a_pattern_that_ended_gives_way_to_a_new_one():
    discounts, evictable, _ = staleness(ENDED, STARTED)
    assert evictable.tolist() == [True, False]
    assert discounts[0] < 0.1


def test_a_short_idle_spell_lowers_the_worth_but_keeps_the_history():
    discounts, evictable, _ = staleness([1] * 116 + [0] * 4, STARTED)
    assert discounts[0] < 0.1
    assert not evictable.any()


def test_pauses_bursts_and_successors_are_no_reason_to_forget():
    weekends = ([1] * 10 + [0.01] * 20) * 4
    burst = [0] * 119 + [50]
    for result in (
        staleness(weekends, STARTED),
        staleness(ENDED, burst),
        staleness(ENDED, STARTED, 0.8),
    ):
        assert not result.evictable.any()
        assert (result.discounts == 1).all()
