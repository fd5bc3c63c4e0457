import pytest

from support.shards import on_shards
from tensortide.backends import cpu
from tensortide.backends.devices import make_backend


@pytest.fixture
def cuda_backend(monkeypatch):
    """numba's simulator, unless NUMBA_ENABLE_CUDASIM=0 asks for a real GPU."""
    pytest.importorskip("numba_cuda")
    from numba import config

    from tensortide.backends.cuda import device

    if config.ENABLE_CUDASIM:
        # The simulator starts a Python thread for each CUDA thread.
        monkeypatch.setattr(device, "_THREADS_PER_BLOCK", 2)
        monkeypatch.setattr(device, "_MOST_BLOCKS", 1)
    return make_backend("cuda")


class OnShards:
    def __init__(self, shards, backend):
        self.shards, self.backend = shards, backend

    def open(self, entries):
        return on_shards(entries, self.shards, backend=lambda: self.backend).open(self.backend)


@pytest.fixture(params=["cpu", "threads", "cuda", "2 shards", "12 shards", "12 cuda shards"])
def backend(request, monkeypatch):
    """With 12 shards, some of the leading mode's slices are split."""
    if request.param.endswith("shards"):
        if "sampled" in request.function.__name__:
            pytest.skip("OnlineGCP samples its entries in one place")
        device = "cuda_backend" if "cuda" in request.param else None
        inner = request.getfixturevalue(device) if device else make_backend("cpu")
        return OnShards(int(request.param.split()[0]), inner)
    if request.param == "cuda":
        return request.getfixturevalue("cuda_backend")
    if request.param == "threads":
        monkeypatch.setattr(cpu, "_ENTRIES_PER_JOB", 100)
    return make_backend("cpu")
