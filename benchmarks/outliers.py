"""What one huge value does to the error on later windows, as a ratio to the clean run's.

The constants were chosen on the taxi data. The other streams show whether the result carries over.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.timing import print_table
from tensortide import StreamingCP

WINDOWS, RANK = 96, 8
SOLVERS: dict[str, dict[str, Any]] = {
    "gaussian": {},
    "poisson": {"loss": "poisson"},
    "dtd": {"solver": "dtd"},
    "completion": {"missing": "unknown"},
    "online-gcp": {"loss": "poisson", "solver": "online-gcp"},
}
Windows = list[tuple[np.ndarray, np.ndarray]]


def streams(data: Path) -> Iterator[tuple[str, Windows]]:
    def read(name: str, **options: Any) -> pl.DataFrame:
        return pl.read_csv(data / name, infer_schema=False, null_values="NA", **options)

    taxi = read("nyc-taxi-od.tns.gz", separator=" ", has_header=False, new_columns=list("abtv"))
    yield "taxi", _windows(taxi.with_columns(pl.col("t").cast(int)))
    flights = read("nycflights13.csv.gz")
    day = pl.col("time_hour").str.head(10)
    yield "flights' miles", _windows(flights.select(a="carrier", b="dest", t=day, v="distance"))
    sales = read("online-retail.csv.gz").filter(pl.col("Quantity").cast(int) > 0)
    day = pl.col("InvoiceDate").str.head(10)
    yield "retail units", _windows(sales.select(a="Country", b="StockCode", t=day, v="Quantity"))
    trips, day = read("bay-area-bikeshare-2014.csv.gz"), pl.col("start_date").str.head(10)
    seconds = trips.select(a="start_terminal", b="end_terminal", t=day, v="duration")
    yield "bicycle seconds", _windows(seconds)


def _windows(rows: pl.DataFrame) -> Windows:
    cells = rows.group_by("a", "b", "t").agg(pl.col("v").cast(float).sum()).sort("t", "a", "b")
    cells = cells.with_columns(pl.col("a", "b", "t").rank("dense").cast(int) - 1)
    parts = cells.filter(pl.col("t") < WINDOWS).partition_by("t")
    return [(part.select("a", "b", "t").to_numpy(), part["v"].to_numpy()) for part in parts]


def run(
    windows: Windows, solver: str, at: int = -1, value: float = 0, trusted: bool = False
) -> tuple[float, int]:
    """The RMSE on the entries of the last quarter of the windows, and the values held back."""
    model, errors, held = StreamingCP(RANK, **SOLVERS[solver]), [], 0
    for step, (coords, values) in enumerate(windows):
        if step == at:
            values = np.where(np.arange(len(values)) == len(values) // 2, value, values)
        held += len(model.partial_fit(coords, values, trusted=trusted).outliers)
        if step >= 3 * len(windows) // 4:
            errors.append(model.predict(coords) - values)
    return float(np.sqrt(np.mean(np.square(np.concatenate(errors))))), held


def compare(data: Path) -> Iterator[list[object]]:
    middle = WINDOWS // 2
    for name, windows in streams(data):
        largest = max(values.max() for _, values in windows[:middle])
        for solver in SOLVERS:
            clean, held = run(windows, solver)
            spoilt = [
                (middle, 2**32 - 1, True),
                (0, 2**32 - 1, False),
                (middle, 2**32 - 1, False),
                (middle, 1e15, False),
                (middle, 25 * largest, False),
            ]
            yield [name, solver, held, *(run(windows, solver, *how)[0] / clean for how in spoilt)]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    header = ["Stream", "Solver", "Genuine values held", "2³² trusted", "2³² in the first window"]
    header += ["2³²", "10¹⁵", "25 times the largest"]
    print_table("RMSE over the clean run's", header, compare(parser.parse_known_args(argv)[0].data))


if __name__ == "__main__":
    main()
