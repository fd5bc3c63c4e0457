import numpy as np

from tensortide.solvers.component_search.schedule import Schedule
from tensortide.solvers.component_search.search import Outcome, match
from tensortide.solvers.component_search.staleness import prognosis
from tensortide.solvers.replay_buffer import MAX_BATCHES


def searches(fits, fruitful=False, rows=1000):
    schedule, batches = Schedule(), []
    for batch, fit in enumerate(fits):
        schedule = schedule.after_batch(batch, fit, 1.0)
        if batch >= schedule.due:
            batches.append(batch)
            schedule = schedule.after_search(batch, 100_000, rows, Outcome(fruitful, 0))
    return batches


def test_searches_thin_out_on_a_steady_stream():
    batches = searches(np.random.default_rng(0).normal(0.5, 0.01, 2000))
    assert batches[:3] == [0, 1, 2]
    assert len(batches) < 40


def test_while_searches_pay_every_batch_is_in_one():
    assert np.diff(searches([0.5] * 1000, fruitful=True)).max() <= MAX_BATCHES


def test_searches_that_rewrite_many_rows_are_rarer():
    few, many = (len(searches([0.5] * 2000, True, rows)) for rows in (1000, 200_000))
    assert many < few / 3


def test_a_drop_in_fit_brings_a_search_soon():
    assert not any(400 <= batch < 406 for batch in searches([0.5] * 420))
    assert any(400 <= batch < 406 for batch in searches([0.5] * 400 + [0.4] * 20))


def test_a_fit_that_keeps_falling_cannot_make_every_batch_search():
    assert len(searches(-(1.05 ** np.arange(600)))) < 80


def test_an_outsize_batch_is_measured_against_the_usual_size():
    usual = Schedule().after_batch(0, 0.5, 10.0)
    assert usual.is_outsize(500.0)
    assert not usual.is_outsize(30.0)
    assert not Schedule().is_outsize(500.0)


def test_the_most_alike_pairs_are_matched_first():
    likeness = np.array([[0.1, 0.6, 0.0], [0.0, 0.9, 0.0], [0.0, 0.0, 0.0]])
    assert match(likeness).tolist() == [0, 1, 2]
    assert match(likeness[:, ::-1]).tolist() == [2, 1, 0]
    assert match(np.ones((3, 3))).tolist() == [0, 1, 2]


def outlook(known, spare, overlap=0.0):
    activity = np.column_stack([known, spare]).astype(float)
    overlaps = np.array([[1, overlap], [overlap, 1]])
    return prognosis(activity[:-30, :1], activity[-30:], activity.sum(axis=0), overlaps)


ENDED, STARTED = [1] * 100 + [0] * 20, [0] * 100 + [1] * 20


def test_a_pattern_that_ended_gives_way_to_a_new_one():
    discounts, dead, _ = outlook(ENDED, STARTED)
    assert dead.tolist() == [True, False]
    assert discounts[0] < 0.1


def test_a_short_silence_lowers_the_worth_but_keeps_the_history():
    discounts, dead, _ = outlook([1] * 116 + [0] * 4, STARTED)
    assert discounts[0] < 0.1
    assert not dead.any()


def test_pauses_bursts_and_successors_are_no_reason_to_forget():
    weekends = ([1] * 10 + [0.01] * 20) * 4
    burst = [0] * 119 + [50]
    for result in (
        outlook(weekends, STARTED),
        outlook(ENDED, burst),
        outlook(ENDED, STARTED, 0.8),
    ):
        assert not result.dead.any()
        assert (result.discounts == 1).all()
