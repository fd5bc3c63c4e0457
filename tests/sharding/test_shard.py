"""A shard refuses orders that would make a kernel read outside its arrays."""

import numpy as np
import pytest

from tensortide.backends.cpu import CpuBackend
from tensortide.errors import BadMessage
from tensortide.sharding.codec import decode, encode
from tensortide.sharding.messages import (
    Call,
    Forget,
    Load,
    Open,
    Reply,
    Request,
    RunPass,
    SetLeadingRows,
    SetRows,
)
from tensortide.sharding.shard import Shard
from tensortide.tensor.entries import gather_entries

ENTRIES = gather_entries(np.array([[0, 0], [1, 2], [2, 2]]), np.ones(3), "sum", "float32")
SUMMARIES = "tensortide.backends.summaries"
OPEN = [Load(1, ENTRIES), Open(2, 1, 0, np.empty(0, int), {})]
LEADING = SetLeadingRows(2, np.ones((3, 16), "f4"), None, None)
MTTKRP = RunPass(2, 1, "LeastSquaresUpdate", {"plan": np.zeros(1), "rank": 1}, False)


def answer(*orders):
    reply = Shard([], CpuBackend()).answer(b"", encode(Request(1, 1, 0, list(orders))))
    return decode(reply, Reply).answer


def test_sound_orders_are_carried_out():
    _, sums = answer(*OPEN, LEADING, SetRows(2, 1, np.ones((2, 16), "f4")), MTTKRP)
    assert sums[:, 0].tolist() == [1, 2]
    assert answer(*OPEN, Call(1, (SUMMARIES, "sum_of_squares"), [])) == 3


@pytest.mark.parametrize(
    ("orders", "fault"),
    [
        ([Load(1, ENTRIES._replace(cells=ENTRIES.cells + 1))], "out of range"),
        ([*OPEN, SetRows(2, 1, np.ones((1, 16), "f4"))], "do not fit"),
        ([*OPEN, SetRows(2, 1, np.ones((2, 16), "f8"))], "do not fit"),
        ([*OPEN, SetRows(2, 1, None)], "missing"),
        ([*OPEN, LEADING, MTTKRP], "missing"),
        ([*OPEN, LEADING, SetRows(2, 1, np.ones((2, 32), "f4")), MTTKRP], "widths"),
        ([*OPEN, RunPass(2, 1, "Other", {}, False)], "no pass"),
        ([*OPEN, Forget(2), LEADING], "no such"),
        ([*OPEN, Call(1, (SUMMARIES, "sample"), [])], "no entry function"),
        ([*OPEN, Call(1, (SUMMARIES, "_pair_totals"), [0, "1"])], "Expected `int`"),
    ],
)
def test_unsound_orders_are_refused(orders, fault):
    with pytest.raises(BadMessage, match=fault):
        answer(*orders)
