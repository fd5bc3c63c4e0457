"""The CUDA backend against PyTorch, CuPy and our CPU path, and that path at 1 to 16 threads."""

import argparse
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import workloads
from benchmarks.timing import print_table, seconds, take_turns
from benchmarks.workloads import Tensor
from tensortide import StreamingCP
from tensortide.backends.devices import make_backend
from tensortide.backends.passes import LeastSquaresUpdate
from tensortide.errors import DeviceError
from tensortide.kernels.threads import thread_count
from tensortide.tensor.entries import Block, Entries, gather_entries, group_by_slice

RANK, SWEEPS = 16, 10
FITS = {"zipf": {"gaussian": [16, 8, 4, 2, 1], "poisson": [16]}, "uniform": {"gaussian": [16]}}
"""By workload and loss, the CPU's thread counts."""

Formulation = Callable[[], float]
"""Computes one MTTKRP from data that is on the device, and returns its first element."""
Formulations = dict[str, Formulation]


def ours(entries: Entries, mode: int, b: np.ndarray, c: np.ndarray) -> Formulation:
    from numba import cuda

    from tensortide.backends.cuda.arrays import upload
    from tensortide.backends.cuda.passes import REDUCTIONS
    from tensortide.backends.cuda.sorting import group_on_device

    slices = len(entries.rows[mode])
    block = group_on_device(upload(entries.cells), upload(entries.values), mode, slices)
    own = cuda.device_array((slices, RANK), np.float32)
    arguments = None, block, (cuda.to_device(b), cuda.to_device(c)), own
    return lambda: REDUCTIONS[LeastSquaresUpdate](*arguments)[0, 0]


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
        ways = {name: way for maker in peers for name, way in maker(*arguments).items()}
        ways["ours"] = ours(entries, mode, *arguments[1:])
        np.testing.assert_allclose([way() for way in ways.values()], ways["ours"](), rtol=1e-3)
        times = take_turns({name: partial(seconds, way) for name, way in ways.items()}, rounds=5)
        own = times.pop("ours")
        best = min(times, key=times.get, default=None)
        yield mode, own * 1000, *((best, times[best] * 1000, times[best] / own) if best else ())


def fit_seconds(folder: Path, loss: str, device: str) -> float:
    tensor = [np.load(folder / f"{name}.npy") for name in Tensor._fields]

    def fit() -> float:
        model = StreamingCP(RANK, loss, max_iters=SWEEPS, tol=0, device=device)
        return seconds(lambda: model.partial_fit(*tensor))

    return min(fit(), fit())


def fit_rows(tensor: Tensor, loss: str, threads: list[int]) -> Iterator[tuple[object, ...]]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, array in tensor._asdict().items():
            np.save(folder / name, array)
        on_gpu = fit_seconds(folder, loss, "cuda")
        yield "GPU", on_gpu, 1.0
        for count in (count for count in threads if count <= thread_count()):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                os.environ["NUMBA_NUM_THREADS"] = str(count)
                run = pool.submit(fit_seconds, folder, loss, "cpu")
                del os.environ["NUMBA_NUM_THREADS"]
                yield f"CPU threads: {count}", run.result(), run.result() / on_gpu


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-non-zeros", type=int, default=100_000_000)
    count = parser.parse_known_args(argv)[0].gpu_non_zeros
    try:
        make_backend("cuda")
    except DeviceError as error:
        return print(f"\nNo GPU benchmark: {error}")
    for name, fits in FITS.items():
        tensor = getattr(workloads, name)(count)
        header = ["Mode", "Ours, ms", "Best peer", "Its ms", "Peer ÷ ours"]
        print_table(f"MTTKRP on {name}", header, mttkrp_rows(tensor))
        for loss, threads in fits.items():
            title = f"{loss} partial_fit of {SWEEPS} sweeps on {name}, transfers included"
            print_table(title, ["Where", "s", "÷ GPU"], fit_rows(tensor, loss, threads))


if __name__ == "__main__":
    main()
