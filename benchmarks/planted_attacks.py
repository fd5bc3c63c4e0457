"""Floods, scans and slow polls, added to a real stream."""

import numpy as np
import polars as pl

from benchmarks.anomalies import Source

ATTACKED_WINDOWS = 0.05
KINDS = {"flood": (1, 10, 0.5, 4.0), "scan": (1, 10, 0.25, 2.0), "poll": (20, 60, 0.05, 0.25)}
"""The least and most windows, and the least and most events in each, over the median window's."""


def plant_attacks(source: Source, seed: int = 0) -> tuple[Source, np.ndarray]:
    """Each is by a known first id, on one known second id or, in a scan, on many.

    They lie in the last three quarters of the windows. Also returns which rows were added.
    """
    rng, rows, (first, second) = np.random.default_rng(seed), source.rows, source.modes
    starts, places, counts = np.unique(source.events().starts, True, return_counts=True)
    times, added = rows["time"].gather(places), []
    attackers, victims = (rows[mode].unique().sort() for mode in source.modes)
    for kind, (shortest, longest, least, most) in KINDS.items():
        left = ATTACKED_WINDOWS * len(starts) / len(KINDS)
        while left > 0:
            length = rng.integers(shortest, longest + 1)
            begin, left = rng.integers(len(starts) // 4, len(starts) - length), left - length
            rate = max(np.median(counts) * least * (most / least) ** rng.random(), 2)
            windows = np.repeat(np.arange(begin, begin + length), rng.poisson(rate, length))
            targets = rng.integers(len(victims), size=len(windows) if kind == "scan" else 1)
            columns = {
                first: attackers.gather(np.full(len(windows), rng.integers(len(attackers)))),
                second: victims.gather(np.resize(targets, len(windows))),
            }
            added.append(pl.DataFrame({**columns, "time": times.gather(windows)}))
    planted = pl.concat([rows, *added])
    return source._replace(rows=planted), np.arange(len(planted)) >= len(rows)
