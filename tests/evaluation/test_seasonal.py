import numpy as np

from tensortide.core.calendar import DAY, Calendar
from tensortide.evaluation.seasonal import SeasonalBaselines
from tensortide.tensor.entries import gather_entries


def test_a_cell_is_what_it_was_whole_weeks_before():
    days = [day for day in range(30) if day != 15]
    windows = [gather_entries(np.array([[4, 0]]), np.array([day]), "sum", float) for day in days]
    seasonal = SeasonalBaselines(Calendar("1d"), [day * DAY for day in days], windows)
    found = seasonal.baselines(days.index(29), np.array([[4], [5]]), np.zeros(2))
    assert {name: values.tolist() for name, values in found.items()} == {
        "1 week before": [22, 0],
        "median of 3, 1 week apart": [8, 0],
    }
