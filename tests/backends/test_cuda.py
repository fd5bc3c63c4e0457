import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortide.kernels
from tensortide import StreamingCP
from tensortide.errors import DeviceError

pytest.importorskip("numba_cuda")

NO_SIMULATOR = {"NUMBA_ENABLE_CUDASIM": "0"}


def batch(step):
    rng = np.random.default_rng(step)
    return np.column_stack([rng.integers(3 + step, size=(8, 2)), [step] * 8]), rng.integers(1, 5, 8)


@pytest.mark.parametrize(
    "settings",
    [{"solver": "dtd"}, {"loss": "poisson"}, {"missing": "unknown"}],
    ids=["dtd", "poisson", "completion falls back to the CPU"],
)
def test_a_stream_gives_the_cpus_model(cuda_backend, settings):
    models = [
        StreamingCP(2, dtype="float64", max_iters=2, tol=0, device=device, **settings)
        for device in ("cpu", "cuda")
    ]
    for step in range(3):
        on_cpu, on_gpu = (model.partial_fit(*batch(step)).predict(batch(0)[0]) for model in models)
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-6, atol=1e-9)


def test_more_sweeps_move_no_more_entries_or_rows(cuda_backend, monkeypatch):
    from numba import cuda

    uploads, to_device = [], cuda.to_device
    monkeypatch.setattr(cuda, "to_device", lambda a: uploads.append(a.dtype) or to_device(a))
    counts = []
    for sweeps in (1, 3):
        uploads.clear()
        StreamingCP(2, solver="dtd", max_iters=sweeps, tol=0, device="cuda").partial_fit(*batch(0))
        counts.append(sum(dtype != np.float64 for dtype in uploads))
    assert counts[0] == counts[1] > 0


def test_a_batch_that_does_not_fit_loses_nothing(cuda_backend, monkeypatch):
    from numba import cuda
    from numba.cuda.cudadrv.driver import CudaAPIError

    def refuse(*_):
        raise CudaAPIError(2, "CUDA_ERROR_OUT_OF_MEMORY")

    model, twin = (
        StreamingCP(2, solver="dtd", max_iters=2, device=device).partial_fit(*batch(0))
        for device in ("cuda", "cpu")
    )
    with monkeypatch.context() as patch:
        patch.setattr(cuda, "device_array", refuse)
        with pytest.raises(DeviceError, match="does not fit in the GPU's memory"):
            model.partial_fit(*batch(1))
    assert model.shape == twin.shape
    found, expected = (m.partial_fit(*batch(1)).predict(batch(1)[0]) for m in (model, twin))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_failed_launch_is_a_device_error(cuda_backend, monkeypatch):
    from tensortide.backends.cuda import passes

    def fail(*_):
        raise type("CUDAError", (Exception,), {"__module__": "cuda.core._utils"})("launch failed")

    monkeypatch.setattr(passes, "launch", fail)
    with pytest.raises(DeviceError, match="the GPU failed: launch failed"):
        StreamingCP(2, solver="dtd", device="cuda").partial_fit(*batch(0))


def test_every_kernel_compiles_to_ptx():
    script = Path(__file__).with_name("compile_to_ptx.py")
    output = subprocess.check_output([sys.executable, script], env=os.environ | NO_SIMULATOR)
    sources = Path(tensortide.kernels.__file__).with_name("cuda").glob("*.py")
    kernels = re.findall(r"^def ([a-z]\w+)", "".join(map(Path.read_text, sources)), re.MULTILINE)
    assert set(output.decode().split()) == set(kernels)


@pytest.fixture
def fit_on_gpu(cli, tmp_path):
    events = tmp_path / "events.csv"
    events.write_text("user,time\nann,2020-01-01\nbob,2020-01-01\n")
    options = "--modes user --time time --window 1d --rank 1 --loss gaussian --solver dtd"
    return lambda **how: cli("fit", events, *options.split(), "--device", "cuda", "--json", **how)


def test_fit_takes_a_device(fit_on_gpu):
    assert json.loads(fit_on_gpu().stdout)["shape"] == [2, 1]


def test_asking_for_a_gpu_that_is_not_there(fit_on_gpu):
    result = fit_on_gpu(check=False, env=NO_SIMULATOR | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert "needs an NVIDIA GPU" in result.stderr
