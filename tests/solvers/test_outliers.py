import numpy as np
import pytest

from support.events import VALUED, configure, decode
from tensortide import EventModel
from tensortide.solvers.outliers import screen
from tensortide.state.schema.solvers import ValueRange
from tensortide.stream import fit_events
from tensortide.tensor.entries import gather_entries


def screened(*batches):
    """The values that the solver is given of each batch."""
    seen, results = ValueRange(), []
    for values in batches:
        coords = np.column_stack([np.arange(len(values)), np.zeros(len(values), int)])
        result = screen(gather_entries(coords, np.array(values), "sum", float), seen, None)
        seen = result.seen
        results.append(result.entries.values.tolist())
    return results


def test_an_outlier_keeps_its_sign_and_takes_the_next_largest_size():
    assert screened([1, 2, -2e9, 3, 1e15, 1, 0]) == [[1, 2, -3, 3, 3, 1, 0]]
    assert screened([1, 2], [1e9]) == [[1, 2], [2]]
    assert screened([0, 0, 7], [0]) == [[0, 0, 7], [0]]


@pytest.mark.parametrize("size", [1, 10, 1000])
@pytest.mark.parametrize("tail", ["pareto", "lognormal"])
def test_heavy_tails_pass(tail, size):
    rng, shape = np.random.default_rng(0), (300, size)
    batches = 1 + rng.pareto(1.0, shape) if tail == "pareto" else rng.lognormal(0, 3, shape)
    assert np.count_nonzero(screened(*batches) != batches) <= 2


def test_under_a_light_tail_a_lone_value_needs_less_of_a_gap():
    usual = np.random.default_rng(0).poisson(50, (20, 9)).tolist()
    lone, pair = [50] * 8 + [600], [50] * 7 + [600, 700]
    assert screened(*usual, lone, lone)[-2:] == [[50] * 9, lone]
    assert screened(*usual, pair)[-1] == pair
    assert screened(*usual[:5], lone)[-1] == lone


def test_a_cell_that_stays_high_is_believed():
    usual = [[1, 2, 3, 2, 1]] * 5
    results = screened(*usual, *([1, 2, 3, 2, 1e4 + step] for step in range(5)))
    assert [values[-1] for values in results[5:]] == [3, 3, 10002, 10003, 10004]


def test_a_counter_stuck_at_the_end_of_its_type_is_never_believed():
    assert np.max(screened([1, 2, 3, 2, 1], *[[1, 2, 3, 2, 2**32 - 1]] * 50)) == 3


def test_such_a_counter_needs_less_of_a_gap():
    assert screened([900, 5000, 65535]) == [[900, 5000, 5000]]
    assert screened([900, 5000, 65000]) == [[900, 5000, 65000]]
    assert screened([9000, 50000], [900, 5000, 65535])[1] == [900, 5000, 65535]


def test_a_count_of_events_is_no_outlier():
    config = configure({"rank": 2}, window="1")
    rows = [(user, 1, step) for user in "abcde" for step in range(3)] + [("z", 2, 2)] * 500
    model = fit_events(config, decode(config, rows)).model
    assert model.predict([[5, 1, 2]]) == pytest.approx(500, rel=0.05)


def test_an_outlier_is_still_reported():
    rng, config = np.random.default_rng(0), configure({"rank": 2}, window="1", **VALUED)
    cells = [(u, i, t) for t in range(40) for u in "abcd" for i in "xyz"]
    rows = [(*c, 4294967295 if c == ("b", "y", 35) else int(rng.poisson(20))) for c in cells]
    model = EventModel.from_state(fit_events(config, decode(config, rows)).state)
    assert model.predict({"u": "b", "i": "y", "t": 35}).values < 50
    (worst,) = model.anomalies(k=1, min_score=4)
    assert worst.window == "35"
    assert worst.cells[0].observed > 4e9
