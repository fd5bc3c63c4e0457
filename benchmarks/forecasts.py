"""The error of `predict` over that of the best naive rule, one window and one cycle ahead.

Errors are mean absolute errors per cell, at default settings, for the ids seen so far. The
forecaster's constants were chosen on the development streams alone.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import print_table
from tensortide import EventModel

LENGTHS = {"30m": timedelta(minutes=30), "1h": timedelta(hours=1), "1d": timedelta(days=1)}
MOST_WINDOWS, COVERAGE = 2500, 0.9
Source = tuple[str, str, Callable[[], pl.DataFrame]]
"""A name, a window, and events with the columns time and value; all other columns are modes."""


def development(data: Path, more: Path | None) -> Iterator[Source]:
    def darpa() -> pl.DataFrame:
        rows = pl.read_parquet(data / "darpa-1998.parquet").filter(~pl.col("attack"))
        busiest = rows["source"].value_counts(sort=True)["source"][:30].implode()
        return rows.filter(pl.col("source").is_in(busiest)).select("time", "source", value=1)

    def trips() -> pl.DataFrame:
        rows = pl.read_csv(data / "bay-area-bikeshare-2014.csv.gz")
        return rows.select("start_terminal", time=pl.col("start_date").str.to_datetime(), value=1)

    def flights() -> pl.DataFrame:
        rows = pl.read_csv(data / "nycflights13.csv.gz", null_values="NA")
        return rows.select("dest", time=pl.datetime("year", "month", "day"), value=1)

    if more:
        yield "Taxi passengers", "30m", lambda: series(more / "nab-nyc-taxi.parquet")
        yield "Tweets by company", "1h", lambda: series(more / "nab-tweets.parquet")
    yield "DARPA's 30 busiest benign sources", "1h", darpa
    yield "Bicycle trips by station", "1h", trips
    yield "Flights by destination", "1d", flights


def held_out(data: Path, more: Path | None) -> Iterator[Source]:
    def rides() -> pl.DataFrame:
        names = ["pickup", "dropoff", "hour", "value"]
        path = data / "nyc-taxi-od.tns.gz"
        rows = pl.read_csv(path, separator=" ", has_header=False, new_columns=names)
        start = datetime(2018, 5, 1) + pl.duration(hours=pl.col("hour") - 1)
        return rows.with_columns(time=start).drop("hour")

    def receipts() -> pl.DataFrame:
        assert more
        rows = pl.read_parquet(more / "complete-journey.parquet")
        return rows.select("department", "time", value=1).drop_nulls()

    if more:
        yield "Pedestrians by sensor", "1h", lambda: series(more / "melbourne-pedestrians.parquet")
        yield "Electricity demand", "30m", lambda: series(more / "victoria-electricity.parquet")
        yield "Metro passengers by station", "1h", lambda: series(more / "hangzhou-metro.parquet")
        yield "Receipt lines by department", "1d", receipts
    yield "Taxi trips by pair of zones", "1h", rides


def series(path: Path) -> pl.DataFrame:
    return pl.read_parquet(path, columns=["item", "time", "value"])


def measure(window: str, events: pl.DataFrame) -> list[float]:
    """The two ratios, the share of values within their intervals, the sum of all forecasts over
    that of the real values, and CPU seconds."""
    length, modes = LENGTHS[window], [c for c in events.columns if c not in ("time", "value")]
    events = events.with_columns(pl.col("time").dt.truncate(window), pl.col(modes).cast(str))
    events = events.filter(pl.col("time") > pl.col("time").max() - MOST_WINDOWS * length)
    events = events.group_by(*modes, "time").agg(pl.col("value").sum()).sort("time", *modes)
    start, cells = events["time"][0], events.select(modes).unique().sort(modes)
    steps = ((events["time"] - start).dt.total_seconds() // int(length.total_seconds())).to_numpy()
    columns = events.join(cells.with_row_index(), modes, maintain_order="left")["index"]
    truth = np.zeros((steps[-1] + 1, len(cells)))
    truth[steps, columns] = events["value"]

    day, week = timedelta(days=1) // length, timedelta(weeks=1) // length
    cycle = week if day == 1 else day
    candidates = np.arange(max(3 * week, len(truth) // 3), len(truth) - cycle)
    most = 300 if len(cells) <= 10 or day == 1 else 120 if len(cells) <= 200 else 48
    count = min(len(candidates), most)
    origins = np.sort(np.random.default_rng(0).choice(candidates, count, replace=False))
    # Rankings play no part in forecasts.
    model = EventModel(modes, "time", window, value="value", missing="zero", seen=[])
    errors, covered, done, began = np.zeros((2, 5)), [], 0, time.process_time()
    sums = np.zeros(2)
    for origin in origins.tolist():
        if (stop := int(steps.searchsorted(origin, "right"))) > done:
            model.learn(events[done:stop])
            done = stop
        for totals, target in zip(errors, (origin + 1, origin + cycle), strict=True):
            asked = {**cells.to_dict(as_series=False), "time": start + target * length}
            found, real = model.predict(asked, COVERAGE), truth[target]
            weeks = truth[[target - week, target - 2 * week, target - 3 * week]]
            naive = truth[origin], truth[target - cycle], weeks[0], np.median(weeks, axis=0)
            known = np.ones(len(cells), bool)
            for is_unknown in found.unknown.values():
                known &= ~is_unknown
            totals += np.abs(np.array([found.values, *naive]) - real)[:, known].sum(axis=1)
            sums += found.values[known].sum(), real[known].sum()
            covered.append(np.mean(((found.low <= real) & (real <= found.high))[known]))
    ratios = errors[:, 0] / errors[:, 1:].min(axis=1)
    return [
        *ratios.tolist(),
        float(np.mean(covered)),
        sums[0] / sums[1],
        time.process_time() - began,
    ]


def rows_of(sources: list[Source]) -> Iterator[list[object]]:
    figures = []
    for name, window, read in sources:
        figures.append(measure(window, read()))
        yield [name, window, *figures[-1]]
    yield ["Mean", "", *np.mean(figures, axis=0).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data sets")
    parser.add_argument("--more-data", type=Path, help="the folder of further streams, as Parquet")
    parser.add_argument("--streams", choices=["development", "held-out"], help="default: both")
    arguments = parser.parse_known_args()[0]
    header = ["Stream", "Window", "Next window", "A cycle ahead", "Within 90% interval"]
    header += ["Sum over the real one", "CPU s"]
    for name, sources in ("development", development), ("held-out", held_out):
        if arguments.streams in (None, name):
            found = list(sources(arguments.data, arguments.more_data))
            print_table(f"Error over the best naive rule's, {name}", header, rows_of(found))


if __name__ == "__main__":
    main()
