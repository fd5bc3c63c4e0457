"""Running the command-line programs of ALTO and SPLATT, and reading their own timers."""

import os
import re
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import Tensor
from tensortide.kernels.threads import thread_count


class Run(NamedTuple):
    """Reading the tensor from its file is left out of all times."""

    set_up: float
    solve: float
    quality: float
    """The fit, or for CP-APR the Poisson loss Σm − Σx log m."""
    peak_bytes: int = 0


def alto_als(binary: Path, tensor: Tensor, rank: int, sweeps: int) -> Run:
    """Each figure is the lesser of two runs: as it comes, and with huge pages as numpy has."""
    runs, options = [], f"-l ALS -r {rank} -m {sweeps} -e 1e-300 -x 1"
    for huge in 0, 1:
        output, peak = _alto(binary, tensor, options, GLIBC_TUNABLES=f"glibc.malloc.hugetlb={huge}")
        solve = _numbers(r"Total time \(for MTTKRP\):\s+(\S+)", output)[0]
        runs.append((_alto_set_up(output), solve, _numbers(r"\sfit: (\S+)", output)[-1], peak))
    return Run(*map(min, *runs))


def alto_apr(binary: Path, tensor: Tensor, rank: int, iterations: int, seed: int = 1) -> Run:
    output, peak = _alto(binary, tensor, f"-l APR -r {rank} -m {iterations} -x {seed}")
    solve = _numbers(r"CP-APR main iteration time\s+= (\S+)", output)[0]
    loss = -_numbers(r"Final log-likelihood = (\S+)", output)[0]
    return Run(_alto_set_up(output), solve, loss, peak)


def splatt_als(binary: Path, tensor: Tensor, rank: int, sweeps: int, tol: float = 0) -> Run:
    options = f"-r {rank} -i {sweeps} --tol {tol} -t {thread_count()} --seed 1 --nowrite -v"
    header = struct.pack("<iQQ", 0, 8, 8)
    output, peak = _run([str(binary), "cpd", *options.split()], header, tensor)
    total, solve, reading = (
        _numbers(rf"\n  {timer} +([\d.]+)s", output)[0] for timer in ("TOTAL", "CPD", "IO")
    )
    return Run(total - solve - reading, solve, _numbers(r"Final fit: (\S+)", output)[0], peak)


def _alto(binary: Path, tensor: Tensor, options: str, **variables: str) -> tuple[str, int]:
    return _run([str(binary), *options.split(), "-b"], b"", tensor, **variables)


def _alto_set_up(output: str) -> float:
    return sum(_numbers(r"ALTO: \w+ time = (\S+)", output))


def _numbers(pattern: str, output: str) -> list[float]:
    return [float(number) for number in re.findall(pattern, output)]


def _run(command: list[str], header: bytes, tensor: Tensor, **variables: str) -> tuple[str, int]:
    """The command's output on the tensor in the binary format that both read, and its peak."""
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder, "tensor.bin"), Path(folder, "output")
        with path.open("wb") as file:
            file.write(header)
            np.array([len(tensor.shape), *tensor.shape, len(tensor.values)], np.uint64).tofile(file)
            for column in tensor.coords.T:
                column.astype(np.uint64).tofile(file)
            tensor.values.astype(np.float64).tofile(file)
        threads = {"OMP_NUM_THREADS": str(thread_count()), "OMP_PROC_BIND": "true"}
        environment = os.environ | threads | variables
        with log.open("w") as output:
            process = subprocess.Popen([*command, str(path)], stdout=output, env=environment)
            peak = 0
            # A child's ru_maxrss would include this process's memory from before the exec.
            while process.poll() is None:
                peak = max(peak, memory_bytes("VmHWM", process.pid))
                time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return log.read_text(), peak


def memory_bytes(field: str, pid: int | str = "self") -> int:
    """A line of Linux's process status, such as VmRSS or its peak VmHWM; 0 for an ended process."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(sum(_numbers(rf"{field}:\s+(\d+)", status)))
