"""Static CP-ALS against ALTO, SPLATT and GenTen: per sweep, as a whole, and in memory."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks import genten, workloads
from benchmarks.native_peers import Run, alto_als, memory_bytes, splatt_als
from benchmarks.timing import print_table
from benchmarks.workloads import Tensor
from tensortide import StreamingCP
from tensortide.backends.cpu import CpuWorkspace
from tensortide.backends.interface import Update
from tensortide.kernels.threads import thread_count
from tensortide.tensor.entries import Entries

SWEEPS = 10


class StampedBackend:
    """Notes when each mode's update ends."""

    def __init__(self) -> None:
        self.stamps: list[float] = []

    def open(self, entries: Entries) -> CpuWorkspace:
        stamps = self.stamps

        class Workspace(CpuWorkspace):
            def update(self, mode: int, update: Update) -> np.ndarray:
                summary = super().update(mode, update)
                stamps.append(time.perf_counter())
                return summary

        return Workspace(entries)


def ours(tensor: Tensor, rank: int, dtype: str = "float32") -> Run:
    """The first sweep also groups the entries, so the later ones give the time per sweep."""
    model = StreamingCP(rank, max_iters=SWEEPS, tol=0, dtype=dtype)
    model.backend = backend = StampedBackend()
    start = time.perf_counter()
    model.partial_fit(*tensor)
    whole = time.perf_counter() - start
    ends = backend.stamps[len(model.shape) - 1 :: len(model.shape)]
    solve = float(np.diff(ends).mean()) * SWEEPS
    return Run(whole - solve, solve, model.progress.fit)


def peak_beyond_input(workload: Callable[[], Tensor], rank: int) -> int:
    """To be run in a process of its own. Leaves out the interpreter and the caller's arrays."""
    tensor = workload()
    ours(Tensor(tensor.coords[:1000], tensor.values[:1000]), rank)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_bytes("VmRSS")
    ours(tensor, rank)
    return memory_bytes("VmHWM") - before


def genten_als(tensor: Tensor, rank: int) -> Run:
    """With its better thread count."""
    sweep = min(genten.cp_als(tensor, rank, 3, threads=n).seconds for n in {1, thread_count()})
    return Run(0, sweep * SWEEPS, 0)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alto", type=Path)
    parser.add_argument("--splatt", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--ranks", type=int, nargs="+", default=[10, 16, 50])
    options, _ = parser.parse_known_args(argv)

    programs = {"float32": ours, "float64": partial(ours, dtype="float64")}
    if options.alto:
        programs["ALTO"] = partial(alto_als, options.alto, sweeps=SWEEPS)
    if options.splatt:
        programs["SPLATT"] = partial(splatt_als, options.splatt, sweeps=SWEEPS)
    if find_spec("pygenten"):
        programs["GenTen"] = genten_als
    peers = list(programs)[2:]

    sweep_rows, whole_rows = [], []
    for workload in (workloads.zipf, workloads.uniform):
        tensor = workload()
        for rank in options.ranks:
            runs = {name: [] for name in programs}
            for _ in range(options.rounds):
                for name, program in programs.items():
                    runs[name].append(program(tensor, rank))
            sweep = {name: min(r.solve for r in runs[name]) * 1000 / SWEEPS for name in runs}
            whole = {name: min(r.set_up + r.solve for r in runs[name]) for name in runs}
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                peak = pool.submit(peak_beyond_input, workload, rank).result() / 1e6

            case = workload.__name__, rank
            fit_gap = abs(runs["float32"][0].quality - runs["float64"][0].quality)
            ratios = [f"{sweep[peer] / sweep['float32']:.1f}×" for peer in peers]
            wide = [f"{sweep['ALTO'] / sweep['float64']:.1f}×"] if options.alto else [None]
            sweep_rows.append([*case, *sweep.values(), *ratios, *wide, f"{fit_gap:.0e}"])
            whole_rows.append([*case, whole["float32"], round(peak)])
            if options.alto:
                speed_up = f"{whole['ALTO'] / whole['float32']:.1f}×"
                whole_rows[-1] += whole["ALTO"], round(runs["ALTO"][0].peak_bytes / 1e6), speed_up

    ratios = [*(f"{peer} ÷ float32" for peer in peers), "ALTO ÷ float64"]
    print_table("ms per sweep", ["Tensor", "Rank", *programs, *ratios, "Fit gap"], sweep_rows)
    alto = ["ALTO s", "ALTO MB", "ALTO ÷ ours"] if options.alto else []
    print_table(f"Set-up and {SWEEPS} sweeps", ["Tensor", "Rank", "s", "MB", *alto], whole_rows)


if __name__ == "__main__":
    main()
