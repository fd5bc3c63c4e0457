"""The CUDA backend against PyTorch, CuPy and our CPU path, and that path at 1 to 16 threads."""

import argparse
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np

from benchmarks import workloads
from benchmarks.timing import print_table, seconds, take_turns
from benchmarks.workloads import Tensor
from tensortide import StreamingCP
from tensortide.backends.devices import make_backend
from tensortide.backends.passes import LeastSquaresUpdate
from tensortide.errors import DeviceError
from tensortide.kernels.threads import thread_count
from tensortide.tensor.entries import Block, gather_entries, group_by_slice

RANK, SWEEPS = 16, 10

Formulations = dict[str, Callable[[], object]]
"""Ways to compute one MTTKRP from data that is on the device. Each waits for its result."""


def ours(block: Block, b: np.ndarray, c: np.ndarray) -> Formulations:
    from numba import cuda

    from tensortide.backends.cuda.device import upload_block
    from tensortide.backends.cuda.passes import REDUCTIONS

    own = cuda.device_array((len(block.slices), RANK), np.float32)
    arguments = None, upload_block(block), (cuda.to_device(b), cuda.to_device(c)), own
    return {"ours": lambda: (REDUCTIONS[LeastSquaresUpdate](*arguments), cuda.synchronize())}


def pytorch(block: Block, b: np.ndarray, c: np.ndarray, device: str = "cuda") -> Formulations:
    import torch

    counts, count = block.stops - block.starts, len(block.values)
    arrays = np.repeat(block.slices, counts), *block.indices.T.astype(np.int32), block.values, b, c
    i, j, k, values, b, c = (torch.tensor(array, device=device) for array in arrays)
    bounds = torch.tensor(np.append(block.starts, count), device=device)
    matrix = torch.sparse_csr_tensor(bounds, torch.arange(count, device=device), values)

    def index_add() -> float:
        out = torch.zeros(len(counts), RANK, device=device)
        return out.index_add_(0, i, values[:, None] * b[j] * c[k])[0, 0].item()

    return {
        "torch index_add": index_add,
        "torch CSR": lambda: (matrix @ (b[j] * c[k]))[0, 0].item(),
    }


def cupy(block: Block, b: np.ndarray, c: np.ndarray) -> Formulations:
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    count = len(block.values)
    j, k, b, c = map(cupy.asarray, (*block.indices.T, b, c))
    matrix = csr_matrix(
        tuple(map(cupy.asarray, (block.values, np.arange(count), np.append(block.starts, count))))
    )
    return {"cupy CSR": lambda: (matrix @ (b[j] * c[k]))[0, 0].item()}


def mttkrp_rows(tensor: Tensor) -> Iterator[tuple[object, ...]]:
    rng, entries = np.random.default_rng(0), gather_entries(*tensor, "sum", "float32")
    factors = [rng.random((len(rows), RANK), np.float32) for rows in entries.rows]
    peers = [peer for name, peer in (("torch", pytorch), ("cupy", cupy)) if find_spec(name)]
    for mode in range(3):
        arguments = group_by_slice(entries, mode), *factors[:mode], *factors[mode + 1 :]
        ways = {name: way for maker in (ours, *peers) for name, way in maker(*arguments).items()}
        times = take_turns({name: partial(seconds, way) for name, way in ways.items()}, rounds=5)
        own = times.pop("ours")
        best = min(times, key=times.get, default=None)
        yield mode, own * 1000, *((best, times[best] * 1000, times[best] / own) if best else ())


def fit_seconds(workload: Callable[[], Tensor], device: str) -> float:
    tensor = workload()

    def fit() -> float:
        model = StreamingCP(RANK, max_iters=SWEEPS, tol=0, device=device)
        return seconds(lambda: model.partial_fit(*tensor))

    return min(fit(), fit())


def fit_rows(workload: Callable[[], Tensor]) -> Iterator[tuple[object, ...]]:
    on_gpu = fit_seconds(workload, "cuda")
    yield "GPU", on_gpu, 1.0
    for threads in (count for count in (1, 2, 4, 8, 16) if count <= thread_count()):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            os.environ["NUMBA_NUM_THREADS"] = str(threads)
            run = pool.submit(fit_seconds, workload, "cpu")
            del os.environ["NUMBA_NUM_THREADS"]
            yield f"CPU threads: {threads}", run.result(), run.result() / on_gpu


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-non-zeros", type=int, default=100_000_000)
    count = parser.parse_known_args(argv)[0].gpu_non_zeros
    try:
        make_backend("cuda")
    except DeviceError as error:
        return print(f"\nNo GPU benchmark: {error}")
    for maker in (workloads.zipf, workloads.uniform):
        workload = partial(maker, count)
        header = ["Mode", "Ours, ms", "Best peer", "Its ms", "Peer ÷ ours"]
        print_table(f"MTTKRP on {maker.__name__}", header, mttkrp_rows(workload()))
        title = f"partial_fit of {SWEEPS} sweeps on {maker.__name__}, transfers included"
        print_table(title, ["Where", "s", "÷ GPU"], fit_rows(workload))


if __name__ == "__main__":
    main()
