"""The files that `query top --for-each` and `query vectors` write."""

from pathlib import Path

import numpy as np
import polars as pl

from tensortide.core.whole_file import replacing
from tensortide.query.ranking import Rankings, Vectors


def write_rankings(found: Rankings, for_each: str, mode: str, out: Path) -> int:
    """A row for each listed id. Returns how many there are."""
    owners, places = np.nonzero(~np.isnan(found.scores))
    columns = {
        for_each: pl.Series(found.given, dtype=pl.String).gather(owners),
        mode: pl.Series(found.ids[owners, places].tolist(), dtype=pl.String),
    }
    for name, numbers in ("rank", places + 1), (found.measure, found.scores[owners, places]):
        columns[f"top_{name}" if name in columns else name] = pl.Series(numbers)
    frame = pl.DataFrame(columns)
    with replacing(out) as file:
        frame.write_csv(file) if out.suffix == ".csv" else frame.write_parquet(file)
    return len(frame)


def write_vectors(found: Vectors, for_each: str, mode: str, out: Path) -> None:
    modes = [mode] * len(found.ids) + [for_each] * len(found.given)
    vectors = np.vstack([found.vectors, found.queries])
    frame = pl.DataFrame({"mode": modes, "id": found.ids + found.given, "vector": vectors})
    with replacing(out) as file:
        frame.write_parquet(file)
