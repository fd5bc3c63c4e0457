"""Learning the bundled flights, through the services or in one process."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from tensortide.config.root import load_config
from tensortide.state import State
from tensortide_services.dev.pipeline import local_pipeline

FLIGHTS = Path(__file__).with_name("flights.parquet")
CONFIG = Path(__file__).with_name("flights.toml")


def count_flights() -> int:
    return pl.scan_parquet(FLIGHTS, glob=False).select(pl.len()).collect().item()


def learn_through_services(advance: Callable[[int], None]) -> State:
    """The model as it is read back from Redis."""
    # A day of flights takes less time to learn than to send to workers.
    with local_pipeline(CONFIG, workers=0) as pipeline:
        pipeline.stream(FLIGHTS, count_flights(), advance)
        state = pipeline.store.load()
    assert state is not None
    return state


def learn_in_one_process(advance: Callable[[int], None]) -> State:
    from tensortide.ingest.files.reading import EventFile
    from tensortide.stream import fit_events

    config = load_config(CONFIG, environment={})
    return fit_events(config, EventFile(FLIGHTS).read(config).events, advance).state
