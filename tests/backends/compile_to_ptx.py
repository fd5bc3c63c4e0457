"""Runs each GPU step with launches that compile their kernel instead, and prints the kernels."""

import sys
from types import SimpleNamespace

import numpy as np
from numba import cuda, typeof
from numba.cuda import dispatcher

from tensortide.kernels.rows import padded
from tensortide.tensor.entries import gather_entries

compiled = set()


class HostArray(np.ndarray):
    def copy_to_host(self):
        return np.asarray(self)


def compile_instead(kernel, jobs, *arguments):
    signature = tuple(map(typeof, arguments))
    if (kernel, signature) not in compiled:
        compiled.add((kernel, signature))
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=(9, 0))
        assert ".entry" in ptx
        print(kernel.py_func.__name__)


# Functions that a kernel calls are compiled for the current device, and there may be none.
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
cuda.to_device = lambda array: array.view(HostArray)
cuda.device_array = lambda shape, dtype: np.empty(shape, dtype).view(HostArray)
sys.modules.update(cupy=np, cupyx=SimpleNamespace(empty_like_pinned=np.empty_like))

from tensortide.backends.cuda import arrays, backend, device, passes  # noqa: E402

arrays.IS_SIMULATED = True
device.launch = passes.launch = compile_instead

for order, dtype in (3, "float32"), (2, "float64"):
    workspace = backend.CudaWorkspace(
        gather_entries(np.zeros((1, order), int), np.ones(1), "sum", dtype)
    )
    rows = padded(np.ones((1, 1)), dtype)
    for mode in range(order):
        workspace.set_rows(mode, rows, rows)
    workspace.update(0, passes.LeastSquaresUpdate(np.ones((4, 1, 1)), 1))
    workspace.update(0, passes.EStep(np.ones((4, 1)), 0.0, True))
    workspace.sums(0, passes.SampledEntries(True, 0, False, 1.0, 0))
