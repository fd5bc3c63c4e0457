"""Compiles the kernels of the commonest models while the package is built, by fitting them."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path(__file__).parent / "src"
COMPILED = SOURCE / "tensortide/kernels/compiled"
MODELS = [
    ["--modes=carrier,dest"],
    ["--modes=carrier,dest", "--value=stars", "--missing=zero"],
    ["--modes=carrier,dest", "--value=stars", "--missing=unknown"],
    ["--modes=carrier,dest,hour(departed)"],
]


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        import polars as pl

        flights = pl.read_parquet(
            SOURCE / "tensortide_services/demo/flights.parquet", n_rows=20_000
        )
        with TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
            folder = Path(temporary)
            stars = pl.int_range(pl.len()) % 5 + 1
            flights.with_columns(stars=stars).write_csv(folder / "events.csv")
            shutil.rmtree(COMPILED, ignore_errors=True)
            list(pool.map(partial(fit, folder), MODELS))
            COMPILED.mkdir()
            for file in folder.rglob("*.nbc"):
                shutil.move(file, COMPILED / file.name)
        build_data["artifacts"].append("*.nbc")


def fit(folder: Path, options: list[str]) -> None:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TENSORTIDE_")}
    # pip's build environment is on PYTHONPATH.
    paths = os.pathsep.join(filter(None, [str(SOURCE), os.environ.get("PYTHONPATH")]))
    environment |= {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": str(folder)}
    command = [sys.executable, "-m", "tensortide_services", "fit", "events.csv", *options]
    command += ["--time=departed", "--window=1d"]
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
