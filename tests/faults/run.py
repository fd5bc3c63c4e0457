"""One run: fresh servers and services, a stream, some faults, and then the checks."""

import random
import threading
import time
from contextlib import ExitStack, suppress

import numpy as np
from msgspec.structs import replace
from tests.faults.kinds import BROKERS, KINDS
from tests.faults.script import Script
from tests.support.deployment import Deployment

from tensortide.errors import StoreUnavailableError
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import COUNTS
from tensortide.state.schema.model import BATCHES
from tensortide.store.connection import Connection
from tensortide.store.mirror import Mirror
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.dev.redis_server import RedisServer

_MODELS = [{}, {"loss": "poisson", "solver": "auto"}]


class Run(ExitStack):
    def __init__(self, folder, seed):
        super().__init__()
        self.rng, self._script = random.Random(seed), Script(seed)
        self.kafka = self.enter_context(MockCluster(BROKERS))
        self.redis = self.enter_context(RedisServer(folder / "redis"))
        tables = {
            "model": _MODELS[seed % len(_MODELS)],
            # Only where windows close by event time is there one right model.
            "pipeline": {"idle_timeout": 1e6},
            "kafka": {"max.poll.interval.ms": 2500},
        }
        services = Deployment(folder, "faults", self.kafka.servers, self.redis.url, **tables)
        self.services = self.enter_context(services)
        self.services.module = "tests.faults.slow_services"
        self._seen, self._reader_errors = {}, []

    def begin(self):
        self.services.start_all(workers=2)
        ended = threading.Event()
        reader = threading.Thread(target=self._read_throughout, args=[ended])
        reader.start()
        self.callback(reader.join)
        self.callback(ended.set)
        self.feed(4)
        self.catch_up()

    def strike(self, kind):
        """The seconds from the end of the fault's cause until the model is current again."""
        self.feed(3)
        time.sleep(self.rng.uniform(0, 0.2))
        KINDS[kind](self)
        began = time.monotonic()
        self.feed(1)
        self.catch_up()
        return time.monotonic() - began

    def check(self):
        """Returns the events applied, those rejected, letters repeated, and versions read."""
        models = list(self._script.models(self.services.config))
        applied, junk = models[-1][0].events, self._script.junk
        assert applied == sum(map(len, self._script.closed))
        self.services.wait_for_events(applied, len(junk))

        letters = self.services.dead_letters()
        assert {letter["key"]: letter["value"] for letter in letters} == junk
        self.services.wait(lambda: self.services.store.head().stamp in self._seen, timeout=30)
        assert not self._reader_errors
        for batches, counts, factors in list(self._seen.values()):
            expected_counts, expected_factors = models[batches - 1]
            assert counts == replace(expected_counts, rejected=counts.rejected)
            for found, expected in zip(factors, expected_factors, strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())
        return applied, len(junk), len(letters) - len(junk), len(self._seen)

    def pick(self, role):
        return self.rng.choice(self.services.running[role])

    def feed(self, windows):
        for _ in range(windows):
            for partition, messages in enumerate(self._script.next_window()):
                self.services.send(messages, partition)

    def catch_up(self):
        def is_current():
            with suppress(StoreUnavailableError):
                return self.services.counts().windows >= len(self._script.closed)

        self.services.wait(is_current)

    def start_in_mid_stream(self, role, sign):
        """Keep the pipeline busy until the new process logs `sign`."""
        process = self.services.start(role)
        process.wait_for_log("serving metrics")
        self.feed(4)
        process.wait_for_log(sign)

    def _read_throughout(self, ended):
        mirror = Mirror(Connection(self.services.config.redis, self.services.name))
        while not ended.wait(0.01):
            try:
                head = mirror.refresh()
                if head and BATCHES.get(head) and head.stamp not in self._seen:
                    factors = Decomposition(mirror.state).factors
                    self._seen[head.stamp] = BATCHES.get(head), COUNTS.get(head), factors
            except StoreUnavailableError:
                continue
            except Exception as error:
                self._reader_errors.append(error)
