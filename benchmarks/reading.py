"""Reading files and messages up to the solver's door, against the bare library calls."""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from benchmarks.timing import print_table, seconds, take_turns
from tensortide.config.root import Config, parse_config
from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.events.indexer import Indexer
from tensortide.ingest.files.messages import as_messages
from tensortide.ingest.files.reading import EventFile

_YEAR = 365 * 86_400
_FIRST_SECOND = 1_600_000_000


def ratings(count: int, users: int, items: int) -> pl.DataFrame:
    """A year of events in random order, with ids drawn as in the zipf workload."""
    random = np.random.default_rng(0)

    def draw(size: int) -> np.ndarray:
        weights = np.arange(1, size + 1) ** -0.8
        return random.permutation(size)[random.choice(size, count, p=weights / weights.sum())]

    times = random.integers(_FIRST_SECOND, _FIRST_SECOND + _YEAR, count)
    stars = random.integers(1, 6, count)
    return pl.DataFrame({"user": draw(users), "item": draw(items), "stars": stars, "at": times})


def as_log(frame: pl.DataFrame) -> pl.DataFrame:
    """In time order, with text ids and ISO times."""
    at = pl.from_epoch("at").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    return frame.sort("at").with_columns(pl.format("u{}", "user"), pl.format("i{}", "item"), at)


def configured(window: str = "1d", **keys: object) -> Config:
    events = {"modes": ["user", "item"], "time": "at", "value": "stars", "missing": "zero"}
    return parse_config({"name": "reading", "events": {**events, "window": window, **keys}})


def read_and_index(path: Path, config: Config) -> None:
    indexer = Indexer(config, keep_all=True)
    for _, events in EventFile(path).read(config).events.by_window():
        indexer.index(events)


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def file_rows(count: int, path: Path, clock: Callable[..., float]) -> Iterator[list[object]]:
    for users, items in ((1000, 200), (480_000, 18_000)):
        frame = ratings(count, users, items)
        for kind, shape in (("integers, unsorted", pl.DataFrame.clone), ("text, sorted", as_log)):
            shape(frame).write_csv(path)
            times = take_turns(
                {
                    "bare": lambda: clock(lambda: pl.read_csv(path)),
                    "read": lambda: clock(lambda: EventFile(path).read(configured())),
                    "all": lambda: clock(lambda: read_and_index(path, configured())),
                },
                rounds=2,
            )
            yield [f"{users:,} x {items:,}", kind, *times.values(), times["all"] / times["bare"]]


def message_rows(count: int, path: Path, clock: Callable[..., float]) -> Iterator[list[object]]:
    as_log(ratings(count, 100_000, 10_000)).write_csv(path)
    for window, arrow in (("1w", False), ("1w", True), ("1h", False)):
        config = configured(window)
        lots = [lot for lot, _ in as_messages(config, EventFile(path).read(config), arrow)]
        bare = pl.read_ipc_stream if arrow else msgspec.json.decode

        def decode(index: bool, config: Config = config, lots: list[list[bytes]] = lots) -> None:
            decoder, indexer = Decoder(config), Indexer(config)
            for lot in lots:
                events = decoder.decode(lot).events
                for _, part in events.by_window() if index else ():
                    indexer.index(part)

        programs = {
            "bare": lambda bare=bare, lots=lots: [len(list(map(bare, lot))) for lot in lots],
            "decode": lambda: decode(index=False),
            "index": lambda: decode(index=True),
        }
        times = take_turns({name: lambda w=work: clock(w) for name, work in programs.items()})
        yield ["Arrow" if arrow else "JSON", window, *(t / count * 1e9 for t in times.values())]


def mapping_rows(count: int, clock: Callable[..., float]) -> Iterator[list[object]]:
    """Both shapes hold the same five values. The filter passes all, so none is cheaper."""
    log = as_log(ratings(count, 100_000, 10_000)).with_columns(op=pl.lit("c"))
    after = pl.struct(pl.struct(id="user").alias("buyer"), "item", "stars")
    mapped = {
        "modes": ["after.buyer.id", "shelf"],
        "value": "weight",
        "where": "op in ('c', 'r')",
        "fields": {"shelf": "left(after.item, 3)", "weight": "floor(log10(after.stars * 100))"},
    }
    shapes = {
        "Flat": (log, configured()),
        "Nested, with a filter and two derived fields": (
            log.select("at", "op", after=after),
            configured(**mapped),
        ),
    }
    programs = {}
    for name, (frame, config) in shapes.items():
        lots = [lot.write_ndjson().encode().splitlines() for lot in frame.iter_slices(20_000)]
        for kind, read in (("bare", _bare_json), ("ours", Decoder(config).decode)):
            programs[f"{name} {kind}"] = partial(clock, partial(_each, read, lots))
    times = take_turns(programs, rounds=5)
    for name in shapes:
        bare, ours = (times[f"{name} {kind}"] / count * 1e9 for kind in ("bare", "ours"))
        yield [name, bare, ours, times[f"{name} ours"] / times["Flat ours"]]


def _bare_json(lot: list[bytes]) -> list[object]:
    return list(map(msgspec.json.decode, lot))


def _each(read: Callable[[list[bytes]], object], lots: list[list[bytes]]) -> None:
    # The collector would walk the bare loop's nested dicts again and again.
    gc.disable()
    for lot in lots:
        read(lot)
    gc.enable()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments, _ = parser.parse_known_args(argv)
    clock = cpu_seconds if arguments.cpu_time else seconds
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        print_table(
            f"A CSV of {arguments.rows:,} rows in daily windows, seconds",
            ["Ids", "File", "polars.read_csv", "To events", "To merged windows", "Ratio"],
            file_rows(arguments.rows, path, clock),
        )
        print_table(
            f"{arguments.rows // 20:,} events over a year as messages, ns per event",
            ["Format", "Window", "Bare decode", "To events", "To merged windows"],
            message_rows(arguments.rows // 20, path, clock),
        )
        print_table(
            "JSON to events, in batches of 20,000 messages, ns per event",
            ["Messages", "Bare decode", "To events", "Times flat"],
            mapping_rows(arguments.rows // 20, clock),
        )


if __name__ == "__main__":
    main()
