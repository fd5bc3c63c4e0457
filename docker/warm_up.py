"""Compiles the kernels of the commonest models into numba's cache, by running their pipelines.

Kernels depend on the number of modes, the rank rounded up to a multiple of 8, and the dtype.
"""

import subprocess
import tempfile
from itertools import product
from pathlib import Path

import polars as pl

from tensortide_services.demo.flights import CONFIG, FLIGHTS
from tensortide_services.dev.pipeline import local_pipeline

MODES = ["carrier,dest", "carrier,dest,hour(departed)"]
COUNTS_AMOUNTS_RATINGS = [
    {},
    {"TENSORTIDE_EVENTS__VALUE": "stars", "TENSORTIDE_EVENTS__MISSING": "zero"},
    {"TENSORTIDE_EVENTS__VALUE": "stars", "TENSORTIDE_EVENTS__MISSING": "unknown"},
]
# Windows go to the workers or stay in the aggregator, depending on their size.
LOCAL_BELOW = ["0", "1000000"]

sample = pl.read_parquet(FLIGHTS, n_rows=40_000).with_columns(stars=pl.int_range(pl.len()) % 5 + 1)
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "sample.parquet")
    sample.write_parquet(file)
    for modes, kind, local_below in product(MODES, COUNTS_AMOUNTS_RATINGS, LOCAL_BELOW):
        overrides = {
            "TENSORTIDE_EVENTS__MODES": modes,
            "TENSORTIDE_PIPELINE__LOCAL_BELOW": local_below,
            "TENSORTIDE_MODEL__MAX_ITERS": "2",
            **kind,
        }
        with local_pipeline(CONFIG, overrides) as pipeline:
            pipeline.stream(file, len(sample), lambda _: None)

    # Large batches, and events out of order, have kernels of their own.
    pl.read_parquet(FLIGHTS).reverse().write_parquet(file)
    subprocess.run(["tensortide", "fit", file, "--config", CONFIG], check=True)
