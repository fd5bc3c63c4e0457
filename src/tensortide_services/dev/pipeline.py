"""A model's whole pipeline on loopback, with servers that keep nothing."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tensortide.config.root import load_config
from tensortide.state.schema.events import COUNTS
from tensortide.store.redis_store import RedisStore
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.dev.process import Process, start_tensortide
from tensortide_services.dev.redis_server import RedisServer

_FOR_THE_TEST_CLUSTER = {
    # There a rebalance takes this long, less a second.
    "TENSORTIDE_KAFKA__SESSION_TIMEOUT_MS": "2000",
    "TENSORTIDE_PIPELINE__IDLE_TIMEOUT": "1",
}


def only_overrides(overrides: Mapping[str, str]) -> dict[str, str | None]:
    """The user's own variables may name real servers, or hold the passwords for them."""
    theirs = [name for name in os.environ if name.startswith("TENSORTIDE_")]
    return {**dict.fromkeys(theirs), **overrides}


class LocalPipeline:
    def __init__(
        self, path: Path, overrides: dict[str, str], workers: int, folder: Path, stack: ExitStack
    ):
        self.config = load_config(path, overrides)
        self.store = stack.enter_context(closing(RedisStore(self.config.redis, self.config.name)))
        self._path, self._folder, self._stack = path, folder, stack
        self._env = only_overrides(overrides)
        self.services = [
            self._start(service, log=f"{service}-{number}")
            for number, service in enumerate(["partitioner", "aggregator", *["worker"] * workers])
        ]

    def stream(self, file: Path, events: int, advance: Callable[[int], None]) -> None:
        """Send a file and wait for its events to reach Redis, telling `advance` of each lot."""
        producer = self._start("produce", file, log="produce")
        done = 0
        while done < events:
            for process in [*self.services, *([producer] if producer.exit_code else [])]:
                process.require_running()
            time.sleep(0.1)
            if head := self.store.head():
                counts = COUNTS.get(head)
                advance(counts.events + counts.rejected - done)
                done = counts.events + counts.rejected

    def _start(self, *arguments: str | Path, log: str) -> Process:
        process = start_tensortide(
            *arguments, "--config", self._path, log=self._folder / f"{log}.log", env=self._env
        )
        return self._stack.enter_context(process)


@contextmanager
def local_pipeline(
    config: Path, overrides: Mapping[str, str] | None = None, workers: int = 2
) -> Iterator[LocalPipeline]:
    """Kafka, Redis, a partitioner, an aggregator and workers for as long as the block runs.

    `overrides` change the configuration as environment variables would.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tensortide-")))
        servers = {
            "TENSORTIDE_KAFKA__BOOTSTRAP_SERVERS": stack.enter_context(MockCluster()).servers,
            "TENSORTIDE_REDIS__URL": stack.enter_context(RedisServer(folder)).url,
        }
        changes = {**_FOR_THE_TEST_CLUSTER, **(overrides or {}), **servers}
        yield LocalPipeline(config, changes, workers, folder, stack)
