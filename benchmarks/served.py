"""A model of any size in a Redis server of its own."""

from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from tensortide.config.root import parse_config
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.columns import ColumnReader
from tensortide.ingest.events.indexer import Indexer
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream
from tensortide_services.dev.redis_server import RedisServer

CONFIG = """name = "{name}"
events = {{ modes = ["user", "item"], time = "step", window = "1" }}
redis = {{ url = "{url}" }}
"""
_IDS_PER_WINDOW = 500_000


class ServedModel:
    """On entry it has learnt and committed an event of every user and every item."""

    def __init__(self, folder: Path, users: int, items: int, loss: str = "poisson") -> None:
        self.folder, self.sizes, self._loss = folder / f"{users}-{items}", (users, items), loss
        self.rng, self._step = np.random.default_rng(0), 0

    def __enter__(self) -> Self:
        self.server = RedisServer(self.folder)
        try:
            self._introduce_ids()
        except BaseException:
            self.server.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.server.kill()

    def events(self, users: np.ndarray, items: np.ndarray) -> Events:
        """The next window."""
        self._step += 1
        ids = {mode: mode + pl.col(mode).cast(pl.String) for mode in ("user", "item")}
        frame = pl.DataFrame({"user": users, "item": items}).select(**ids, step=self._step)
        return ColumnReader(self.config).read(frame)[0]

    def random_events(self, count: int) -> Events:
        return self.events(*(self.rng.integers(size, size=count) for size in self.sizes))

    def learn(self, events: Events) -> None:
        self.stream.apply(self.indexer.index(events))
        self.store.commit(self.stream.state)

    def redis_stat(self, name: str) -> float:
        return self.store.connection.redis.info()[name]

    def redis_seconds(self) -> float:
        used = self.store.connection.redis.info("cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]

    def _introduce_ids(self) -> None:
        self.config = parse_config(
            {
                "name": "benchmark",
                "events": {"modes": ["user", "item"], "time": "step", "window": "1"},
                "model": {"loss": self._loss},
                "redis": {"url": self.server.url},
            }
        )
        self.stream, self.indexer = Stream(self.config), Indexer(self.config)
        self.store = RedisStore(self.config.redis, self.config.name)
        self.store.claim()
        numbers = np.arange(max(self.sizes))
        for piece in np.array_split(numbers, 1 + len(numbers) // _IDS_PER_WINDOW):
            self.learn(self.events(*(piece % size for size in self.sizes)))
