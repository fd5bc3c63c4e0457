"""Real servers and processes for the tests. Each is gone when its test, or the session, ends."""

import itertools
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from hypothesis import HealthCheck, settings

from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.dev.process import start_tensortide
from tensortide_services.dev.redis_server import RedisServer

# numba reads this when it is imported, which nothing above does.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def name():
    """A model name that no other test uses, so that tests can share Kafka and Redis."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """A server that tests share. To restart or configure one, use `start_redis`."""
    if url := os.environ.get("TENSORTIDE_TEST_REDIS"):
        yield url
        return
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture
def start_redis(tmp_path_factory, cleanup):
    """Starts a server of the test's own, with settings as in redis.conf."""
    return lambda settings=None: cleanup.enter_context(
        RedisServer(tmp_path_factory.mktemp("redis"), settings)
    )


@pytest.fixture
def mock_kafka():
    """Three brokers of the test's own, which it may break. Never a real cluster."""
    with MockCluster(brokers=3) as cluster:
        yield cluster


class ExternalKafka:
    """What a real cluster has in common with MockCluster."""

    def __init__(self, servers):
        self.servers = servers

    def create_topic(self, topic, partitions):
        admin = AdminClient({"bootstrap.servers": self.servers})
        replicas = min(3, len(admin.list_topics(timeout=60).brokers))
        admin.create_topics([NewTopic(topic, partitions, replicas)])[topic].result()


@pytest.fixture
def kafka(request):
    """The cluster that TENSORTIDE_TEST_KAFKA names, or else `mock_kafka`."""
    servers = os.environ.get("TENSORTIDE_TEST_KAFKA")
    return ExternalKafka(servers) if servers else request.getfixturevalue("mock_kafka")


@pytest.fixture
def launch(tmp_path):
    """Starts a `tensortide` command in the background. A failed test shows its output."""
    processes, numbers = [], itertools.count()

    def start(command, *arguments, env=None):
        log = tmp_path / f"{command}-{next(numbers)}.log"
        processes.append(start_tensortide(command, *arguments, log=log, env=env))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        print(f"--- {process.log.name}\n{process.output[-4000:]}")


@pytest.fixture(scope="session")
def cli():
    """Runs a `tensortide` command to its end. Unless `check=False`, it has to succeed."""

    def run(*arguments, check=True, env=None, **options):
        result = subprocess.run(
            [sys.executable, "-m", "tensortide_services", *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, "COLUMNS": "200", **(env or {})},
            **options,
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    return run
