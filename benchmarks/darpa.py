"""How well the scores find the attacks in DARPA's connections, beside MIDAS and AnoGraph."""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.anomalies import Source
from benchmarks.timing import print_table
from tensortide.anomalies.layout import ALERT_SCORE
from tensortide.evaluation.labels import ScoredRows, compare_with_labels, score_stream

LATER_FROM = datetime(1998, 6, 29)
LEAST_ATTACKS = 50
MIDAS_RUNS = 3


def midas_auc(demo: Path, ids: pl.DataFrame, windows: np.ndarray, labels: np.ndarray) -> float:
    """The median for MIDAS-F, which is seeded by the clock, on two columns of ids.

    `demo` must look for its data in the working folder, as it does with an empty SOLUTION_DIR.
    """
    edges = ids.select(pl.all().rank("dense"), tick=pl.Series(windows + 1), label=pl.Series(labels))
    edges, found = edges.cast(pl.Int64).sort("tick", maintain_order=True), []
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data", "DARPA")).mkdir(parents=True)
        (data / "darpa_shape.txt").write_text(str(len(edges)))
        edges.drop("label").write_csv(data / "darpa_processed.csv", include_header=False)
        edges.select("label").write_csv(data / "darpa_ground_truth.csv", include_header=False)
        for _ in range(MIDAS_RUNS):
            output = subprocess.check_output([demo.resolve()], cwd=folder, text=True)
            if f"Records = {len(edges)}\t" not in output:
                raise SystemExit(f"{demo} has read other data than that in its working folder")
            found += re.findall(r"ROC-AUC = ([\d.]+)", output)
            time.sleep(1)
    return float(np.median(list(map(float, found))))


def anograph_scores(program: Path, ids: pl.DataFrame, windows: np.ndarray) -> np.ndarray:
    """AnoGraph-K's of each window, with the settings of its paper."""
    with tempfile.TemporaryDirectory() as folder:
        data, results = Path(folder, "data", "darpa"), Path(folder, "results")
        data.mkdir(parents=True)
        results.mkdir()
        edges = ids.select(pl.all().rank("dense"), window=pl.Series(windows))
        edges = edges.sort("window", maintain_order=True)
        edges.write_csv(data / "Data.csv", include_header=False)
        (data / "Label_1_1.csv").write_text("0\n" * (windows.max() + 1))
        command = [program.resolve(), "anograph_k", "darpa", "1", "1", "2", "32", "5"]
        subprocess.run(command, cwd=results, check=True, stdout=subprocess.DEVNULL)
        return np.loadtxt(next(results.glob("*_score.csv")), usecols=0)


def false_alerts(scored: ScoredRows, labels: np.ndarray) -> float:
    """The share of the windows without a labelled event that alert."""
    is_benign = np.bincount(scored.windows, labels) == 0
    return float(np.mean(scored.window_scores[is_benign] >= ALERT_SCORE))


def measure(rows: pl.DataFrame, window: str, options: argparse.Namespace) -> Iterator[list[object]]:
    """Events are scored in windows of one tick, as MIDAS scores them."""
    column, of = "time" if window == "1m" else "tick", "events" if window == "1" else "windows"
    source = Source(rows.select("source", "destination", time=column), window)
    config, events, began = source.config(), source.events(), time.process_time()
    ours = score_stream(config, events, len(rows), of == "events")
    rate = len(rows) / (time.process_time() - began)
    attacks = rows["attack"].to_numpy()
    parts = attacks * 1.0, np.where(rows["time"] >= LATER_FROM, attacks, np.nan)

    def aucs(scored: ScoredRows, name: str = "score") -> list[float | None]:
        results = (compare_with_labels(scored, part, LEAST_ATTACKS).results for part in parts)
        return [next(r.auc for r in part if (r.of, r.name) == (of, name)) for part in results]

    yield [window, of, "tensortide", *aucs(ours), false_alerts(ours, attacks), rate]
    yield [window, of, "The window's count", *aucs(ours, "the window's count"), None, None]
    if of == "events" and options.midas:
        theirs = midas_auc(options.midas, rows.select(source.modes), ours.windows, attacks)
        yield [window, of, "MIDAS-F", theirs, None, None, None]
    if of == "windows" and options.anograph:
        scores = anograph_scores(options.anograph, rows.select(source.modes), ours.windows)
        yield [window, of, "AnoGraph-K", *aucs(ours._replace(window_scores=scores)), None, None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data sets")
    parser.add_argument("--midas", type=Path, help="the path of MIDAS's Demo")
    parser.add_argument("--anograph", type=Path, help="the path of AnoGraph's main")
    parser.add_argument("--darpa-windows", default="1,30,1m")
    options = parser.parse_known_args()[0]
    rows = pl.read_parquet(options.data / "darpa-1998.parquet")
    print_table(
        "AUC on DARPA (targets: 0.985 for events, 0.85 for 30 ticks, 0.985 for minutes)",
        ["Window", "Of", "Score", "Whole", "From 29 June", "False alerts", "Events a CPU second"],
        (row for each in options.darpa_windows.split(",") for row in measure(rows, each, options)),
    )


if __name__ == "__main__":
    main()
