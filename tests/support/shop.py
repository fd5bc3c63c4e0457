"""A small stream with a known structure, and the means to learn it window by window."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from tensortide.config.root import parse_config
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.indexer import Indexer
from tensortide.stream import Stream

MONDAY = date(2024, 1, 1)


def shop_config(name="shop", url="redis://127.0.0.1:1", model=None, **events):
    events = {"modes": ["user", "item"], "time": "day", "window": "1d", **events}
    model = {"rank": 4, **(model or {})}
    return parse_config({"name": name, "events": events, "model": model, "redis": {"url": url}})


def shop_rows(days, seed=0):
    """Cooks buy pans, mostly on weekdays. Hikers buy boots, mostly at weekends."""
    rows = []
    for day in days:
        rng, weekend = np.random.default_rng([seed, day]), day % 7 >= 5
        for user, item, count in (
            ("cook", "pan", 10 if weekend else 60),
            (
                "hiker",
                "boot",
                60 if weekend else 10,
            ),
        ):
            rows += [
                {
                    "user": f"{user}{rng.integers(20)}",
                    "item": f"{item}{int(30 * rng.random() ** 3)}",
                    "city": f"city{rng.integers(3)}",
                    "stars": float(rng.integers(1, 4) + 2 * (user == "cook")),
                    "day": str(MONDAY + timedelta(day)),
                }
                for _ in range(count)
            ]
    return rows


def learn(config, rows, state=None, after_window=lambda state: None):
    """Returns the state, which is `state` itself if one is given."""
    stream = Stream(config, state)
    indexer = Indexer(config, stream.state)
    events, faults = ColumnReader(config).read(pl.DataFrame(rows))
    assert not faults
    for _, window in events.by_window():
        stream.apply(indexer.index(window))
        after_window(stream.state)
    return stream.state
