import pytest

from support.workers import ForgetfulWorkers
from tensortide.backends import cpu
from tensortide.backends.devices import make_backend
from tensortide.config.pipeline import PipelineConfig
from tensortide_services.aggregator.backend import WorkerBackend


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


@pytest.fixture(params=["cpu", "threads", "cuda", "workers gtp", "workers mtp"])
def backend(request, monkeypatch):
    if request.param == "cuda":
        return request.getfixturevalue("cuda_backend")
    if request.param.startswith("workers"):
        config = PipelineConfig(local_below=0, partitioning=request.param.split()[1])
        return WorkerBackend(ForgetfulWorkers(3), config)
    if request.param == "threads":
        monkeypatch.setattr(cpu, "_ENTRIES_PER_JOB", 100)
    return make_backend("cpu")
