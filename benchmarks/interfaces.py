"""Each feature through Python, HTTP and the command line, on a small and a large input."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from tests.support.serving import Api

from benchmarks.timing import print_table, seconds
from benchmarks.workloads import zipf_indices
from tensortide import Client, EventModel
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.dev.pipeline import only_overrides
from tensortide_services.dev.process import Process, free_port, start_tensortide, wait_until
from tensortide_services.dev.redis_server import RedisServer

_INTERFACES = "Python", "HTTP", "Command"
_DAY, _DAYS, _LISTED = 86_400, 28, 1000
_CONFIG = """name = "shop"
events = {{ modes = ["user", "item"], time = "time", window = "1d" }}
redis = {{ url = "{url}" }}
kafka = {{ "bootstrap.servers" = "{servers}" }}
"""
_MAPPING = {"where": "length(user) > 1", "fields": {"item": "left(item, 5)"}}
Timing = tuple[str, str, str]
"""A feature, an interface and its milliseconds."""


def generated(events: int) -> pl.DataFrame:
    """Four weeks, with a user for every 10 events and an item for every 60."""
    rng = np.random.default_rng(7)
    users, items = (zipf_indices(rng, events // share, events) for share in (10, 60))
    times = 1_700_006_400 + np.sort(rng.integers(_DAYS * _DAY, size=events))
    frame = pl.DataFrame({"user": users, "item": items, "time": times})
    return frame.with_columns(time=pl.from_epoch("time"))


def once(work: Callable[[], object]) -> str:
    return _milliseconds(seconds(work))


def repeated(work: Callable[[], object]) -> str:
    """The median of further calls, and the first."""
    first = seconds(work)
    later = statistics.median(seconds(work) for _ in range(5 if first < 0.5 else 1))
    return f"{_milliseconds(later)} ({_milliseconds(first)})"


def _milliseconds(taken: float) -> str:
    rounded = float(f"{1000 * taken:.2g}")
    return f"{rounded:,g}"


def start(folder: Path, *words: str) -> Process:
    """With the configuration that names this run's own servers, and nothing that overrides it."""
    config, log = f"--config={folder / 'shop.toml'}", folder / f"{words[0]}.log"
    return start_tensortide(*words, config, log=log, env=only_overrides({}))


def command(folder: Path, *words: str) -> str:
    return once(lambda: start(folder, *words).finish())


def learning(frame: pl.DataFrame, folder: Path) -> Iterator[Timing]:
    run, new = partial(command, folder), partial(EventModel, ["user", "item"], "time", "1d")
    frame.write_csv(folder / "events.csv")
    new().learn(frame[:: len(frame) // 2000])
    model, mapped = new(), new(**_MAPPING)
    yield "Learning", "Python", once(lambda: model.learn(frame))
    yield "Learning", "Command", run("fit", "events.csv", "--out=model.npz")
    yield "With a mapping", "Python", once(lambda: mapped.learn(frame))
    mapping = "--where", _MAPPING["where"], "--field", f"item={_MAPPING['fields']['item']}"
    yield "With a mapping", "Command", run("fit", "events.csv", *mapping)
    expiring = new(expire={"user": "7d"})
    yield "With expiry", "Python", once(lambda: expiring.learn(frame))
    yield "With each row's score", "Command", run("fit", "events.csv", "--scores=s.csv")
    yield "`evaluate`", "Command", run("evaluate", "events.csv")


def asking(frame: pl.DataFrame, folder: Path, url: str) -> Iterator[Timing]:
    """Python's first call has a new client. The server keeps what earlier questions loaded."""
    events = frame.tail(_LISTED).with_columns(pl.col("time").dt.offset_by("1d").cast(pl.String))
    listed, (user, item, _) = events.to_dict(as_series=False), events.row(0)
    events.drop("time").write_csv(folder / "cells.csv")
    each = {"mode": "item", "for_each": "user", "exclude_seen": True}
    questions = {
        "`top`, unseen": (
            "top",
            {"mode": "item", "given": {"user": user}, "exclude_seen": True},
            f"top item user={user} --exclude-seen",
        ),
        "`similar`": ("similar", {"mode": "item", "id": item}, f"similar item {item}"),
        "`top_each`, 1,000 users": ("top_each", each | {"ids": listed["user"]}, None),
        "`top_each`, all": (
            "top_each",
            each,
            "top item --for-each=user --exclude-seen --out=top.parquet",
        ),
        "`predict`, 1,000 cells with intervals": (
            "predict",
            {"cells": {mode: listed[mode] for mode in ("user", "item")}, "interval": 0.9},
            "predict --cells=cells.csv --interval=0.9",
        ),
        "`score`, 1,000 events": ("score", {"frame": listed}, None),
        "`incidents`": ("incidents", {}, "incidents"),
    }
    port = free_port()
    with start(folder, "serve", f"--port={port}") as server:
        wait_until(lambda: "serving on" in server.output, running=[server])
        api = Api(f"http://127.0.0.1:{port}")
        wait_until(lambda: api.get("/readyz").ok, running=[server])
        for feature, (question, arguments, words) in questions.items():
            is_bulk = arguments is each
            with Client(url, "shop") as client:
                ask = partial(getattr(client, question), **arguments)
                yield feature, "Python", once(ask) if is_bulk else repeated(ask)
            if not is_bulk:
                yield feature, "HTTP", repeated(partial(api.ask, question, **arguments))
            if words:
                yield feature, "Command", command(folder, "query", *words.split())
        yield "`report`", "HTTP", repeated(lambda: api.get("/").raise_for_status())


def timings(frame: pl.DataFrame) -> Iterator[Timing]:
    frame = frame.select(pl.format("u{}", "user"), pl.format("i{}", "item"), "time")
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(folder := Path(name)) as redis,
        # An erasure is noted in a topic.
        MockCluster() as kafka,
        chdir(folder),
    ):
        (folder / "shop.toml").write_text(_CONFIG.format(url=redis.url, servers=kafka.servers))
        served = partial(command, folder)
        yield from learning(frame, folder)
        yield "`restore`, `load`", "Command", served("restore", "--model=model.npz", "--no-overlap")
        yield from asking(frame, folder, redis.url)
        yield "`report`", "Command", served("report")
        yield "`export`, `save`", "Command", served("export", "--out=model.npz")
        yield "`restore`, `load`", "Python", once(lambda: EventModel.load(folder / "model.npz"))
        model, user = EventModel.load(folder / "model.npz"), frame["user"][-1]
        yield "`export`, `save`", "Python", once(lambda: model.save(folder / "copy.npz"))
        yield "`erase`, one user", "Python", once(lambda: model.erase("user", user))
        yield "`erase`, one user", "Command", served("erase", "user", user)
        yield "`resize` to 12", "Python", once(lambda: model.resize(12))
        yield "`resize` to 12", "Command", served("resize", "--rank=12")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, help="Parquet with user, item and time, in order")
    parser.add_argument("--large-events", type=int, default=2_000_000)
    options, _ = parser.parse_known_args(argv)
    small = pl.read_parquet(options.small) if options.small else generated(60_000)
    for frame in small, generated(options.large_events):
        cells: dict[str, dict[str, str]] = {}
        for feature, interface, taken in timings(frame):
            cells.setdefault(feature, {})[interface] = taken
        rows = ([feature, *map(own.get, _INTERFACES)] for feature, own in cells.items())
        print_table(f"{len(frame):,} events: ms (and the first call)", ["", *_INTERFACES], rows)


if __name__ == "__main__":
    main()
