"""How known disruptions and planted anomalies rank, and how often noise alerts."""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.linalg import svds

from benchmarks.timing import print_table
from benchmarks.workloads import zipf_indices
from tensortide.anomalies.layout import ALERT_SCORE
from tensortide.anomalies.reading import Anomaly, anomalies_since
from tensortide.config.root import Config, parse_config
from tensortide.core.calendar import HOUR
from tensortide.evaluation.labels import separation
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import encode_ids
from tensortide.ingest.events.indexer import Indexer
from tensortide.stream import Stream, fit_events

FIRST_MONDAY = 4 * 24 * HOUR
BURST_SHARE = 0.1
BURST_IDS = 3
BURST_WINDOWS = 0.04
COMMUNITIES = 4
PAIR_SHARE = 0.002
NOISES = (3, 20, 12_000), (40, 50, 12_000), (300, 200, 8_000), (1500, 20_000, 2_000)
"""Events an hour, ids and hours."""


class Source(NamedTuple):
    """A frame of the modes, `time` in UTC and, for some, `value`."""

    rows: pl.DataFrame
    window: str
    missing: str = "zero"

    def config(self) -> Config:
        events: dict[str, Any] = {"modes": self.modes, "time": "time", "window": self.window}
        # Rankings play no part in the scores.
        events["seen"] = []
        if "value" not in self.rows:
            return parse_config({"name": "anomalies", "events": events})
        events |= {"value": "value", "missing": self.missing}
        loss = "poisson" if self.missing == "zero" else "gaussian"
        return parse_config({"name": "anomalies", "events": events, "model": {"loss": loss}})

    @property
    def modes(self) -> list[str]:
        return [name for name in self.rows.columns if name not in ("time", "value")]

    def events(self) -> Events:
        rows = self.rows
        ids = tuple(encode_ids(rows[mode].cast(pl.String)) for mode in self.modes)
        times = rows["time"].cast(pl.Datetime("us")).cast(pl.Int64).to_numpy()
        values = rows["value"].to_numpy().astype(float) if "value" in rows else np.ones(len(rows))
        starts = self.config().events.calendar().starts(times)
        return Events(ids, times, starts, values, np.arange(len(rows)))


def real_sources(data: Path) -> dict[str, Source]:
    def read(name: str, **options: Any) -> pl.DataFrame:
        return pl.read_csv(data / name, **options)

    flights = read("nycflights13.csv.gz", null_values="NA").drop_nulls("dep_time")
    flights = flights.select("carrier", "dest", "hour", time=pl.date("year", "month", "day"))
    bikes = read("bay-area-bikeshare-2014.csv.gz", try_parse_dates=True)
    bikes = bikes.select("start_terminal", "end_terminal", time="start_date")
    taxi = read("nyc-taxi-od.tns.gz", has_header=False, separator=" ")
    taxi.columns = ["pickup", "dropoff", "time", "value"]
    taxi = taxi.with_columns(time=pl.datetime(2018, 5, 1) + pl.duration(hours=pl.col("time") - 1))
    enron = read("enron.csv.gz", try_parse_dates=True).select("from", "to", time="Time")
    retail = read("online-retail.csv.gz", null_values="NA", infer_schema=False)
    retail = retail.select("CustomerID", "StockCode", time=pl.col("InvoiceDate").str.to_datetime())
    names = read("ssa-names-by-state.csv.gz", has_header=False)
    names.columns = ["state", "sex", "time", "name", "value"]
    ratings = read("movielens-small.csv.gz")
    ratings = ratings.select("userId", "movieId", value="rating", time=pl.from_epoch("timestamp"))
    return {
        "flights, days": Source(flights, "1d"),
        "bike share, days": Source(bikes, "1d"),
        "bike share, hours": Source(bikes, "1h"),
        "taxi, hours": Source(taxi, "1h"),
        "Enron, weeks": Source(enron, "1w"),
        "retail, days": Source(retail.drop_nulls(), "1d"),
        "names, years": Source(names.with_columns(time=pl.date("time", 1, 1)), "1y"),
        "MovieLens, weeks": Source(ratings, "1w", "unknown"),
    }


def paired_sources(data: Path, more: Path | None) -> dict[str, Source]:
    """Streams of counts with two modes, to plant pairs and attacks in."""
    sources = real_sources(data)
    chosen = {name: sources[name] for name in ("bike share, days", "Enron, weeks", "retail, days")}
    planes = pl.read_csv(data / "nycflights13.csv.gz", null_values="NA").drop_nulls("tailnum")
    planes = planes.select("tailnum", "dest", time=pl.date("year", "month", "day"))
    chosen["planes, days"] = Source(planes, "1d")
    if more:
        receipts = pl.read_parquet(more / "complete-journey.parquet")
        chosen["receipts, days"] = Source(receipts.select("household_id", "store_id", "time"), "1d")
    return chosen


def noise(events: float, ids: int, hours: int = 1000, seed: int = 0) -> Source:
    """Poisson counts with a daily and a weekly rhythm, and ids of Zipf popularity."""
    rng, hour = np.random.default_rng(seed), np.arange(hours)
    rate = events * (1 + 0.7 * np.sin(hour * np.pi / 12)) * np.where(hour // 24 % 7 < 5, 1, 0.7)
    times = np.repeat(FIRST_MONDAY + hour * HOUR, rng.poisson(rate))
    modes = {mode: zipf_indices(rng, ids + n, len(times)) for n, mode in enumerate("ab")}
    return Source(pl.DataFrame({**modes, "time": times}), "1h")


class Run(NamedTuple):
    anomalies: list[Anomaly]
    """Highest first."""
    scoring: float
    solving: float
    """Both in CPU seconds per window."""


def run(source: Source) -> Run:
    config = source.config()
    indexer, stream = Indexer(config, keep_all=True), Stream(config, keep_all=True)
    scoring, solving = [], []
    stream.scorer.observe = _timed(stream.scorer.observe, scoring)
    stream.scorer.record = _timed(stream.scorer.record, scoring)
    stream.model.fit_entries = _timed(stream.model.fit_entries, solving)
    for _, part in source.events().by_window():
        stream.apply(indexer.index(part))
    anomalies = sorted(anomalies_since(stream.state, -1), key=lambda anomaly: -anomaly.score)
    # The first windows load or compile the kernels.
    return Run(anomalies, 2 * np.mean(scoring[20:]), np.mean(solving[10:]))


def _timed(work: Callable, times: list[float]) -> Callable:
    def timed(*arguments: Any) -> Any:
        start = time.process_time()
        result = work(*arguments)
        times.append(time.process_time() - start)
        return result

    return timed


def plant(source: Source, seed: int = 0) -> tuple[Source, dict[int, set[tuple[str, str]]]]:
    """Move a share of some windows' events to a few random ids of the first two modes.

    Totals stay as they were. Also returns the planted ids by window start.
    """
    rng, all_starts, planted = np.random.default_rng(seed), source.events().starts, {}
    columns = {mode: source.rows[mode].to_numpy().copy() for mode in source.modes[:2]}
    known = {mode: source.rows[mode].unique().sort().to_numpy() for mode in columns}
    starts, counts = np.unique(all_starts, return_counts=True)
    fitting = starts[(counts >= np.median(counts)) & (starts > starts[len(starts) // 8])]
    for start in rng.choice(fitting, int(BURST_WINDOWS * len(starts)), replace=False):
        members = rng.permutation(np.flatnonzero(all_starts == start))
        moved, planted[start] = members[: int(BURST_SHARE * len(members))], set()
        for mode, column in columns.items():
            chosen = rng.choice(known[mode], BURST_IDS, replace=False)
            column[moved] = rng.permutation(np.resize(chosen, len(moved)))
            planted[start].update((mode, str(name)) for name in chosen)
    rows = source.rows.with_columns(pl.Series(*column) for column in columns.items())
    return source._replace(rows=rows), planted


def burst_row(name: str, source: Source, clean: Run) -> list[object]:
    source, planted = plant(source)
    ranked = run(source).anomalies
    found = [anomaly for anomaly in ranked if anomaly.start in planted and anomaly.kind != "empty"]
    own = {anomaly.start for anomaly in clean.anomalies if anomaly.score >= ALERT_SCORE}
    others = [anomaly for anomaly in ranked if anomaly in found or anomaly.start not in own]
    precisions = [
        np.mean([place / (among.index(anomaly) + 1) for place, anomaly in enumerate(found, 1)])
        for among in (ranked, others)
    ]
    alerts = np.mean([anomaly.score >= ALERT_SCORE for anomaly in found])
    named = [{(cause.mode, cause.id) for cause in anomaly.ids} for anomaly in found]
    hits = sum(len(ids & planted[a.start]) for ids, a in zip(named, found, strict=True))
    wanted = sum(map(len, planted.values()))
    return [name, len(found), *precisions, alerts, hits / wanted, hits / sum(map(len, named))]


def stream_rows(runs: dict[str, Run]) -> Iterator[list[object]]:
    for name, (anomalies, scoring, solving) in runs.items():
        scores = np.array([anomaly.score for anomaly in anomalies])
        top = ", ".join(f"{a.window[:13]} {a.kind} {a.score:.1f}" for a in anomalies[:3])
        shares = [np.mean(scores >= least) for least in (2, ALERT_SCORE)]
        yield [name, len(scores), *shares, 1000 * scoring, scoring / solving, top]


def plant_pairs(source: Source, seed: int = 0) -> tuple[Source, np.ndarray, np.ndarray, float]:
    """Exchange the second ids of two events of one window and of different communities.

    Every id keeps its total, and both pairs are new. Communities come from a spectral clustering of
    the whole stream. Also returns which rows changed; a group for each row, by its ids' communities
    and roughly their totals; and the share of events inside communities.
    """
    rng, (first, second) = np.random.default_rng(seed), source.modes[:2]
    left = np.unique(source.rows[first].to_numpy(), return_inverse=True)[1]
    names, right = np.unique(source.rows[second].to_numpy(), return_inverse=True)
    links = sparse.csr_array((np.ones(len(left)), (left, right))).log1p()
    scales = [sparse.diags(1 / np.sqrt(d + d.mean())) for d in (links.sum(1), links.sum(0))]
    lefts, _, rights = svds(scales[0] @ links @ scales[1], COMMUNITIES, random_state=0)
    places = np.vstack([lefts, rights.T])
    places /= np.linalg.norm(places, axis=1, keepdims=True) + 1e-12
    found = kmeans2(places, COMMUNITIES, iter=50, minit="++", seed=0)[1]
    community = np.where(found[left] == found[len(lefts) + right], found[left], -1)

    starts, planted = source.events().starts, np.zeros(len(left), bool)
    order, pairs = starts.argsort(kind="stable"), set(zip(left, right, strict=True))
    ordered, wanted = starts[order], PAIR_SHARE * len(left)
    for one in rng.permutation(order[len(order) // 4 :]):
        other = order[rng.integers(*ordered.searchsorted([starts[one], starts[one] + 1]))]
        new = {(left[one], right[other]), (left[other], right[one])}
        crosses = -1 != community[one] != community[other] != -1
        if wanted > 0 and crosses and not new & pairs and not planted[[one, other]].any():
            right[[one, other]], planted[[one, other]] = right[[other, one]], True
            pairs, wanted = pairs | new, wanted - 2
    rows = source.rows.with_columns(pl.Series(second, names[right]))
    sizes = np.log2(np.bincount(left)[left] * np.bincount(right)[right]).astype(np.int64)
    groups = (sizes * COMMUNITIES + found[left]) * COMMUNITIES + found[len(lefts) + right]
    return source._replace(rows=rows), planted, groups, float(np.mean(community >= 0))


def pair_row(name: str, source: Source) -> list[object]:
    source, planted, groups, inside = plant_pairs(source)
    scores, events = np.zeros(len(planted)), source.events()
    fit_events(source.config(), events, scores=scores)
    pairs = source.rows.with_columns(start=events.starts)
    is_new = pairs.select(pl.col("start") == pl.col("start").min().over(source.modes[:2]))
    is_new = is_new.to_series().to_numpy()
    late = events.starts >= events.starts[planted].min()
    # The oracle knows, of the new pairs in each group, what share was planted.
    shares = np.bincount(groups, planted) / np.bincount(groups, late & is_new).clip(1)
    rules = (scores, late), (scores, late & is_new), (is_new, late), (shares[groups] * is_new, late)
    precisions = [separation(rule[mask], planted[mask]).average_precision for rule, mask in rules]
    return [name, inside, int(planted.sum()), *precisions]


def noise_row(events: int, ids: int, hours: int, seed: int) -> list[object]:
    scores = np.array([anomaly.score for anomaly in run(noise(events, ids, hours, seed)).anomalies])
    counts = [int((scores >= least).sum()) for least in (2, 3, ALERT_SCORE)]
    return [events, ids, len(scores), *counts, scores.max().item()]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--more-data", type=Path, help="the folder of further streams")
    parser.add_argument("--parts", default="streams,bursts,pairs,noise")
    options = parser.parse_known_args(argv)[0]
    data, parts = options.data, options.parts.split(",")
    if "noise" in parts:
        print_table(
            "Plain noise (target: at most 1 window in 10,000 scores 4)",
            ["Events an hour", "Ids", "Scores", "≥ 2", "≥ 3", "≥ 4", "Highest"],
            (noise_row(*shape, seed) for seed, shape in enumerate(NOISES, 1)),
        )
    if data and "pairs" in parts:
        chosen = paired_sources(data, options.more_data)
        print_table(
            "Pairs that cross communities (target: average precision 0.8)",
            ["Stream", "Events inside", "Planted", "AP", "Among new", "Being new", "Oracle"],
            (pair_row(name, source) for name, source in chosen.items()),
        )
    if "streams" in parts or "bursts" in parts:
        _print_streams(real_sources(data) if data else {}, "bursts" in parts)


def _print_streams(sources: dict[str, Source], with_bursts: bool) -> None:
    sources |= {
        "noise, 0.5 an hour": noise(0.5, 20, 5000),
        "noise, 300 an hour": noise(300, 200),
        "noise, 5,000 an hour": noise(5000, 100_000, 400),
    }
    runs = {name: run(source) for name, source in sources.items()}
    header = ["Stream", "Scores", "≥ 2", "≥ 4", "ms per window", "Of the solve", "Highest"]
    print_table("Anomaly scores at default settings", header, stream_rows(runs))

    known = [("flights, days", "2013-02-08"), ("flights, days", "2013-02-09")]
    known.append(("bike share, days", "2014-12-11"))
    places = [
        [name, day, place, anomaly.score]
        for name, day in known
        if name in runs
        for place, anomaly in enumerate(runs[name].anomalies, 1)
        if anomaly.window == day
    ]
    print_table("Known disruptions (target: top 10)", ["Stream", "Day", "Place", "Score"], places)

    if not with_bursts:
        return
    chosen = ["noise, 300 an hour", "noise, 5,000 an hour"]
    chosen += ["flights, days", "bike share, days", "taxi, hours", "Enron, weeks", "retail, days"]
    print_table(
        f"Bursts: {BURST_SHARE:.0%} of a window moved to {BURST_IDS} × {BURST_IDS} ids "
        "(target: average precision 0.9)",
        ["Stream", "Bursts", "AP", "AP, own alerts apart", "≥ 4", "Ids named", "Names right"],
        (burst_row(name, sources[name], runs[name]) for name in chosen if name in sources),
    )


if __name__ == "__main__":
    main()
