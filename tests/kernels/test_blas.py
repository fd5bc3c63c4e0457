import polars as pl
import scipy.linalg  # noqa: F401  Its BLAS has to be there when the tests set a limit.
from threadpoolctl import threadpool_info, threadpool_limits

from support.shop import shop_rows
from tensortide import EventModel
from tensortide.kernels.blas import one_blas_thread
from tensortide.stream import Stream


def threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


def test_the_limit_ends_with_the_last_caller_whatever_the_order():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2):
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}


def test_an_event_model_learns_on_one_blas_thread(monkeypatch):
    seen = []
    monkeypatch.setattr(Stream, "learn", lambda *_: seen.append(threads()))
    with threadpool_limits(2):
        EventModel(["user", "item"], "day", "1d").learn(pl.DataFrame(shop_rows([0])))
    assert seen == [{1}]
