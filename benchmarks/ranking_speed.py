"""The CPU time of `top_each` beside implicit's batch `recommend`, and that of learning to rank.

Run it with one thread for BLAS and numba, so that CPU times compare.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from benchmarks.interactions import Interactions
from benchmarks.timing import print_table, take_turns
from benchmarks.workloads import zipf_indices
from tensortide import EventModel

USERS, GROUPS, STEPS = 20_000, 50, 10
ASKED = {10_000: USERS, 1_000_000: 500}
"""By the number of items, how many users are ranked for."""


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def tastes(items: int, events: int = 600_000) -> pl.DataFrame:
    """Items follow a Zipf law, and four in five events are within the user's group. The first
    window has every item once."""
    rng = np.random.default_rng(0)
    users, drawn = rng.integers(USERS, size=events), zipf_indices(rng, items, events)
    users = np.where(rng.random(events) < 0.8, users // GROUPS * GROUPS + drawn % GROUPS, users)
    rows = {"user": users, "item": drawn, "step": 1 + np.arange(events) * STEPS // events}
    every = {"user": USERS + np.arange(items) // 100, "item": np.arange(items), "step": 0}
    return pl.concat([pl.DataFrame(every).cast(pl.Int64), pl.DataFrame(rows).cast(pl.Int64)])


def beside_implicit(items: int) -> Iterator[list[object]]:
    """implicit gets vectors of the same length, and the users' rows ready made."""
    from implicit.cpu.als import AlternatingLeastSquares

    rows, asked = tastes(items), np.arange(ASKED[items])
    model = EventModel(["user", "item"], "step", "1", rank=1, solver="dtd", loss="gaussian")
    found = model.learn(rows).vectors("item", "user", np.arange(USERS))
    peer = AlternatingLeastSquares(32, num_threads=1)
    peer.user_factors, peer.item_factors = (
        v[:, :32].copy() for v in (found.queries, found.vectors)
    )
    seen = csr_matrix((np.ones(len(rows), np.float32), tuple(rows["user", "item"].to_numpy().T)))[
        asked
    ]
    for unseen in True, False:
        programs = {
            "ours": lambda new=unseen: model.top_each("item", "user", asked, exclude_seen=new),
            "one": lambda new=unseen: [
                model.top("item", {"user": user}, exclude_seen=new) for user in range(100)
            ],
            "theirs": lambda new=unseen: peer.recommend(
                asked, seen, filter_already_liked_items=new
            ),
        }
        ours, one, theirs = take_turns(
            {name: lambda run=run: cpu_seconds(run) for name, run in programs.items()}, 2
        ).values()
        each = 1e6 / len(asked)
        yield [
            items,
            "new" if unseen else "all",
            ours * each,
            theirs * each,
            theirs / ours,
            one * 1e4,
        ]


def learning(name: str, rows: pl.DataFrame) -> list[object]:
    """The time of each third of the windows, with rankings and without."""
    steps = rows["step"].unique().sort()
    cuts = [steps[len(steps) // 3], steps[2 * len(steps) // 3]]
    thirds = rows.with_columns(third=sum((pl.col("step") >= cut).cast(int) for cut in cuts))
    times = []
    for seen in [], None:
        EventModel(["user", "item"], "step", "1", seen=seen).learn(
            rows.filter(pl.col("step") <= steps[2])
        )
        model = EventModel(["user", "item"], "step", "1", seen=seen)
        parts = thirds.sort("third").partition_by("third")
        times.append(np.array([cpu_seconds(lambda m=model, p=part: m.learn(p)) for part in parts]))
    without, ranking = times
    added = (ranking - without) * 3e3 / len(steps)
    return [name, len(steps), without.sum(), ranking.sum() / without.sum(), *added.tolist()]


def streams(folders: list[Path]) -> Iterator[tuple[str, pl.DataFrame]]:
    for name, days in ("online-retail", 7), ("online-retail", 1), ("movietweetings", 7):
        yield (
            f"{name}, {days}d",
            Interactions(folders, name, days).rows.select("user", "item", "step"),
        )
    edges = pl.read_parquet(folders[0] / "darpa-1998.parquet").filter(pl.col("tick") <= 1500)
    yield "DARPA, 1,500 minutes", edges.select(user="source", item="destination", step="tick")
    rng, count = np.random.default_rng(0), 1_800_000
    ids = {"user": zipf_indices(rng, 480_000, count), "item": zipf_indices(rng, 17_770, count)}
    yield "Zipf, 100,000 events a window", pl.DataFrame({**ids, "step": np.arange(count) // 10**5})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, nargs="+", help="folders to look in")
    folders = parser.parse_known_args(argv)[0].data
    header = ["Items", "Among", "`top_each`", "`recommend`", "Times faster", "One `top`"]
    print_table("µs for a user", header, (row for n in ASKED for row in beside_implicit(n)))
    header = ["Stream", "Windows", "Without, s", "Ratio", "Added ms a window, by thirds", "", ""]
    print_table("Learning", header, (learning(*stream) for stream in streams(folders)))


if __name__ == "__main__":
    main()
