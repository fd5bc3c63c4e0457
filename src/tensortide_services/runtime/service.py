"""The frame around a service's loop. Whatever goes wrong, it begins again from the last commit."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from confluent_kafka import KafkaError, KafkaException
from msgspec.structs import replace

from tensortide.config.root import Config
from tensortide.errors import (
    RolledBackError,
    StoreUnavailableError,
    SupersededError,
    TensortideError,
)
from tensortide_services.kafka.clients import client_settings, new_admin
from tensortide_services.kafka.cluster import Cluster, changed_topic, ensure_topics
from tensortide_services.runtime.health import Health, serve
from tensortide_services.runtime.logs import start_logging
from tensortide_services.runtime.metrics import Metric, Metrics, ServiceName

log = logging.getLogger(__name__)

Session = Callable[["Service", Cluster, ExitStack], None]
"""Runs until it raises. What it opens, it leaves on the stack."""

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0
_SECONDS_BEFORE_COMPLAINING = 5.0
_SECONDS_BETWEEN_PROBES = 2.0
_SECONDS_TO_STOP = 10.0
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Restart(Exception):
    """What this process holds in memory is out of date. The message says why."""


class _Stopped(BaseException):
    pass


class Service:
    def __init__(self, name: ServiceName, config: Config) -> None:
        # A service waits for Redis in its own loop, where it can say so and be stopped.
        self.name, self.config = name, replace(config, redis=replace(config.redis, failover_wait=0))
        self.metrics, self.health = Metrics(name, config.name), Health()
        self.metrics(Metric.READY).set_function(lambda: not self.health.why_not_ready())
        self.has_led = False
        """Whether this process has ever held its role's lease."""
        self._stopping = False
        self._outdated: str | None = None
        self._expected: tuple[str, float] | None = None

    def run(self, session: Session, metrics_host: str, metrics_port: int) -> int:
        """Run one session after another until SIGTERM or a lasting error; give the exit code."""
        start_logging(self.name, self.config)
        # By default, each batch of messages would set off collections that walk every known id.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        try:
            port = serve(self.health, self.metrics.registry, metrics_host, metrics_port)
            log.info("serving metrics on port %d", port, extra={"fields": {"port": port}})
            self.admin = new_admin(self.config)
            self._keep_running(session)
        except _Stopped:
            log.info("stopped")
            return 0
        except TensortideError as error:
            log.error("%s", error)
        except Exception:
            log.exception("crashed")
        return 1

    def tick(self) -> None:
        """Every loop calls this on each turn. It raises when the session has to end."""
        self.health.note_turn()
        if self._stopping:
            raise _Stopped
        if self._outdated:
            raise Restart(self._outdated)
        if self._expected and time.monotonic() > self._expected[1]:
            self.health.wait_for(self._expected[0], "no answer yet")

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
            self.tick()

    def restart_soon(self, reason: str) -> None:
        """End the session at its next tick. Any thread may call this."""
        self._outdated = reason

    @contextmanager
    def expecting(self, dependency: str) -> Iterator[None]:
        """If the block ticks on for long, the service is waiting for `dependency`."""
        self._expected = dependency, time.monotonic() + _SECONDS_BEFORE_COMPLAINING
        try:
            yield
        finally:
            self._expected = None
            self.health.found(dependency)

    @contextmanager
    def every(self, seconds: float, task: Callable[[], None]) -> Iterator[None]:
        """Repeat `task` on a thread for as long as the block runs."""
        ended = threading.Event()

        def repeat() -> None:
            while not ended.wait(seconds):
                task()

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _keep_running(self, session: Session) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            began = time.monotonic()
            self._run_once(session)
            self.metrics(Metric.RESTARTS_TOTAL).inc()
            lasted = time.monotonic() - began > _LONGEST_PAUSE
            pause = _SHORTEST_PAUSE if lasted else min(2 * pause, _LONGEST_PAUSE)
            self._outdated = None
            self.sleep(pause)

    def _run_once(self, session: Session) -> None:
        cluster = None
        try:
            with ExitStack() as resources:
                cluster = ensure_topics(self.admin, self.config)
                self.health.found("Kafka")
                watch = self.every(_SECONDS_BETWEEN_PROBES, partial(self._probe_kafka, cluster))
                resources.enter_context(watch)
                session(self, cluster, resources)
        except (Restart, RolledBackError, SupersededError) as reason:
            log.warning("beginning again from the last commit: %s", reason)
        except StoreUnavailableError as error:
            self.health.wait_for("Redis", str(error))
        except KafkaException as error:
            # The next session says which topic it is, unless it can create it.
            if cluster and error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                log.warning("beginning again from the last commit: a topic has been deleted")
            else:
                self._wait_for_kafka(error)

    def _probe_kafka(self, cluster: Cluster) -> None:
        try:
            if change := changed_topic(self.admin, cluster):
                self.restart_soon(change)
            self.health.found("Kafka")
        except KafkaException as error:
            self._wait_for_kafka(error)
        self.admin.poll(0)

    def _wait_for_kafka(self, error: KafkaException) -> None:
        # Passes on the client's log, which says why a connection or a login failed.
        self.admin.poll(0)
        servers = client_settings(self.config)["bootstrap.servers"]
        self.health.wait_for("Kafka", f"{servers}: {error.args[0].str()}")

    def _stop(self, *_: object) -> None:
        self._stopping = True
        # Ending anywhere loses nothing, so a long solve or an absent broker is not waited for.
        deadline = threading.Timer(_SECONDS_TO_STOP, os._exit, [0])
        deadline.daemon = True
        deadline.start()
