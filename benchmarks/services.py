"""The services on loopback and a stream to feed them, for the benchmarks of the pipeline."""

import io
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka.admin import AdminClient, NewTopic
from tests.support.deployment import DEFAULTS, ROLES, Deployment, ServiceProcess

from benchmarks.workloads import zipf_indices
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.dev.redis_server import RedisServer

_DEFAULT_MODEL = dict.fromkeys(DEFAULTS["model"])
ROWS_PER_BATCH = 8192
_CLOSERS = 4


@contextmanager
def deployed(
    partitions: int, model: dict, broker: str | None = None, **tables: dict
) -> Iterator[Deployment]:
    """With default settings but for those given. No window closes for silence.

    It runs on the test cluster, unless `broker` is the address of a real one.
    """
    tables["pipeline"] = {"idle_timeout": 1e6, "local_below": None, **tables.get("pipeline", {})}
    with (
        tempfile.TemporaryDirectory() as folder,
        _on_broker(broker, partitions) if broker else _on_mock(partitions) as (name, servers),
        RedisServer(Path(folder)) as redis,
    ):
        model = _DEFAULT_MODEL | model
        with Deployment(
            Path(folder), name, servers, redis.url, model=model, **tables
        ) as deployment:
            deployment.process_kind = ServiceProcess
            yield deployment


@contextmanager
def _on_mock(partitions: int) -> Iterator[tuple[str, str]]:
    with MockCluster() as kafka:
        for topic, count in [("events", partitions), ("work", 16), ("partials", 16)]:
            kafka.create_topic(f"bench.{topic}", count)
        yield "bench", kafka.servers


@contextmanager
def _on_broker(broker: str, partitions: int) -> Iterator[tuple[str, str]]:
    name, admin = f"bench-{secrets.token_hex(4)}", AdminClient({"bootstrap.servers": broker})
    for creation in admin.create_topics([NewTopic(f"{name}.events", partitions)]).values():
        creation.result()
    try:
        yield name, broker
    finally:
        delete_topics(admin, name)


def delete_topics(admin: AdminClient, model: str) -> None:
    topics = [topic for topic in admin.list_topics().topics if topic.startswith(f"{model}.")]
    for deletion in admin.delete_topics(topics).values():
        deletion.result()


class Feed:
    """Windows of users and items with Zipf popularity, dealt to the partitions in turn."""

    def __init__(self, deployment: Deployment, partitions: int, ids: tuple[int, int]) -> None:
        self._deployment, self._partitions, self._ids = deployment, partitions, ids
        self._rng = np.random.default_rng(0)
        self._windows = self._turn = self._sent = 0
        self._closed = 0

    def send(self, windows: int, events: int, arrow: bool = False) -> None:
        """Then a few events of the next window go to each partition, which close these."""
        frame = self._frame(np.arange(windows).repeat(events))
        messages = arrow_batches(frame) if arrow else frame.write_ndjson().encode().splitlines()
        self._windows += windows
        self._closed = self._sent + len(frame)
        self._sent = self._closed + _CLOSERS * self._partitions
        for number in range(self._partitions):
            closers = self._frame(np.zeros(_CLOSERS, int)).to_dicts()
            partition = (self._turn + number) % self._partitions
            self._deployment.send([*messages[number :: self._partitions], *closers], partition)
        self._turn += len(messages)
        self._deployment.flush()

    def wait(self) -> None:
        self._deployment.wait_for_events(self._closed)

    def wait_until_read(self) -> None:
        [partitioner] = self._deployment.running["partitioner"]
        while partitioner.metric("events_read_total") < self._closed:
            time.sleep(0.1)

    def _frame(self, windows: np.ndarray) -> pl.DataFrame:
        return zipf_events(self._rng, self._ids, self._windows + windows)


def zipf_events(
    rng: np.random.Generator, ids: tuple[int, int], windows: np.ndarray
) -> pl.DataFrame:
    """One event in the middle of each of these windows."""
    users, items = (zipf_indices(rng, size, len(windows)) for size in ids)
    frame = pl.DataFrame({"user": users, "item": items, "t": 1_700_000_005 + 10 * windows})
    return frame.with_columns(user=pl.format("u{}", "user"), item=pl.format("i{}", "item"))


def by_role(deployment: Deployment, metric: str) -> dict[str, np.ndarray]:
    """A metric of every process."""
    return {
        role: np.array([process.metric(metric) for process in deployment.running[role]])
        for role in ROLES
    }


def arrow_batches(frame: pl.DataFrame) -> list[bytes]:
    batches = []
    for piece in frame.iter_slices(ROWS_PER_BATCH):
        piece.write_ipc_stream(batch := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
        batches.append(batch.getvalue())
    return batches
