"""Compiles the kernels of the commonest models into the package, by running those models.

Kernels depend on the number of modes, the rank rounded up to a multiple of 8, and the dtype.
"""

import argparse
import os
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tensortide.config.root import load_config
from tensortide.ingest.events.decoder import Decoder
from tensortide.kernels.disk_cache import SHIPPED
from tensortide.kernels.texts import crc32s
from tensortide.sharding.packets import pack
from tensortide.sharding.texts import buffers_of
from tensortide_services.demo.flights import CONFIG, FLIGHTS
from tensortide_services.dev.pipeline import local_pipeline, only_overrides
from tensortide_services.dev.process import start_tensortide
from tensortide_services.protocol.watermark import TimeRules, Watermark

MODES = ["carrier,dest", "carrier,dest,hour(departed)"]
COUNTS_AMOUNTS_RATINGS = [
    {},
    {"TENSORTIDE_EVENTS__VALUE": "stars", "TENSORTIDE_EVENTS__MISSING": "zero"},
    {"TENSORTIDE_EVENTS__VALUE": "stars", "TENSORTIDE_EVENTS__MISSING": "unknown"},
]
_COUNTS_IN_FOUR_MODES = {"TENSORTIDE_EVENTS__MODES": "carrier,origin,dest,hour(departed)"}
MODELS = [
    *({"TENSORTIDE_EVENTS__MODES": m, **kind} for m in MODES for kind in COUNTS_AMOUNTS_RATINGS),
    _COUNTS_IN_FOUR_MODES,
]
# Installing should not take long, so with more than two modes it has only counts.
_ON_INSTALLING = [*MODELS[:4], _COUNTS_IN_FOUR_MODES]
_EVENTS = 20_000


def fit(file: Path, model: dict[str, str]) -> None:
    log = file.with_name(f"fit-{MODELS.index(model)}.log")
    start_tensortide("fit", file, "--config", CONFIG, log=log, env=only_overrides(model)).finish()


def partition() -> None:
    """A partitioner's kernels, which need no servers."""
    config = load_config(CONFIG, {})
    messages = pl.read_parquet(FLIGHTS, n_rows=10).write_ndjson().encode().splitlines()
    events = Decoder(config).decode(messages).events
    Watermark(TimeRules.of(config)).follow(events.times, events.sources)
    pack(events, None, config)
    crc32s(*buffers_of(events.ids[0].texts()))


def stream(file: Path, model: dict[str, str]) -> None:
    # Windows go to the workers or stay in the aggregator, depending on their size.
    for local_below in "0", "1000000":
        with local_pipeline(
            CONFIG, model | {"TENSORTIDE_PIPELINE__LOCAL_BELOW": local_below}
        ) as pipeline:
            pipeline.stream(file, _EVENTS, lambda _: None)


def precompile(with_services: bool) -> None:
    shutil.rmtree(SHIPPED, ignore_errors=True)
    flights = pl.read_parquet(FLIGHTS).with_columns(stars=pl.int_range(pl.len()) % 5 + 1)
    with TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        os.environ["NUMBA_CACHE_DIR"], file = folder, Path(folder, "events.csv")
        flights.head(_EVENTS).write_csv(file)
        fits = pool.map(partial(fit, file), MODELS if with_services else _ON_INSTALLING)
        # This process has already chosen where its kernels go.
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            other.submit(partition).result()
        list(fits)
        if with_services:
            for model in MODELS:
                stream(file, model)
            # Large batches, and events out of order, have kernels of their own.
            flights.reverse().write_csv(file)
            fit(file, MODELS[0])
        SHIPPED.mkdir()
        for compiled in Path(folder).rglob("*.nbc"):
            shutil.move(compiled, SHIPPED / compiled.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--services", action="store_true", help="theirs too; needs redis-server")
    precompile(parser.parse_args().services)
