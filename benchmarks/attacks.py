"""How well the scores find attacks in streams other than DARPA's, beside MIDAS and AnoGraph."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.anomalies import Source, paired_sources
from benchmarks.darpa import anograph_scores, false_alerts, midas_auc
from benchmarks.planted_attacks import plant_attacks
from benchmarks.timing import print_table
from tensortide.evaluation.labels import compare_with_labels, score_stream


def ait_alerts(path: Path) -> tuple[Source, np.ndarray]:
    """One network of the AIT Alert Data Set by host, signature and minute, and its labels."""
    rows = pl.read_csv(path)
    source = Source(rows.select("host", "short", time=pl.from_epoch("time")), "1m")
    return source, (rows["event_label"] != "-").to_numpy()


def measure(source: Source, labels: np.ndarray, options: argparse.Namespace) -> list[float | None]:
    """A window is an attack if any of its events is."""
    ours = score_stream(source.config(), source.events(), len(labels))
    events, counted, windows, sizes = compare_with_labels(ours, labels * 1.0).results
    ids, midas, anograph = source.rows.select(source.modes), None, None
    if options.midas:
        midas = midas_auc(options.midas, ids, ours.windows, labels)
    if options.anograph:
        theirs = ours._replace(window_scores=anograph_scores(options.anograph, ids, ours.windows))
        anograph = compare_with_labels(theirs, labels * 1.0).results[2].auc
    aucs = events.auc, counted.auc, midas, windows.auc, sizes.auc, anograph
    return [*aucs, windows.alert_recall, false_alerts(ours, labels)]


def streams(data: Path, more: Path | None) -> Iterator[tuple[str, Source, np.ndarray]]:
    for path in sorted(more.glob("ait-alerts/*_alerts.txt")) if more else []:
        yield f"AIT, {path.stem.removesuffix('_alerts')}", *ait_alerts(path)
    for name, source in paired_sources(data, more).items():
        yield f"Planted in {name}", *plant_attacks(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data sets")
    parser.add_argument("--more-data", type=Path, help="the folder of further streams")
    parser.add_argument("--midas", type=Path, help="the path of MIDAS's Demo")
    parser.add_argument("--anograph", type=Path, help="the path of AnoGraph's main")
    options = parser.parse_known_args()[0]
    header = ["Stream", "Events", "Count", "MIDAS-F", "Windows", "Count", "AnoGraph-K"]
    print_table(
        "AUC of events and of windows, and the shares of attacked and of other windows that alert",
        [*header, "Attacks that alert", "False alerts"],
        (
            [name, *measure(source, labels, options)]
            for name, source, labels in streams(options.data, options.more_data)
        ),
    )


if __name__ == "__main__":
    main()
