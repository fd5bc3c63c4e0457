"""One model's services as real processes, with the means to feed and to question them."""

import itertools
import json
import re
import signal
import sys
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from tensortide.config.root import load_config, parse_config
from tensortide.errors import StoreUnavailableError
from tensortide.state.schema.events import COUNTS, Counts
from tensortide.store.redis_store import RedisStore
from tensortide_services.dev.pipeline import only_overrides
from tensortide_services.dev.process import Process, wait_until
from tensortide_services.kafka.clients import new_admin
from tensortide_services.kafka.cluster import ensure_topics

from .forked import ForkedChild

ROLES = ("partitioner", "worker", "aggregator")
DEFAULTS = {
    "events": {"modes": ["user", "item"], "time": "t", "window": "10s"},
    "model": {"rank": 3, "loss": "gaussian", "solver": "dtd", "dtype": "float64", "max_iters": 3},
    "pipeline": {"idle_timeout": 1, "local_below": 0},
}
# On the test cluster a rebalance takes the session timeout less a second.
_QUICK_FAILOVER = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 200}


def config_with(**tables):
    return parse_config({"name": "shop", "events": DEFAULTS["events"], **tables})


def _as_toml(value):
    return json.dumps(value, separators=(", ", " = "))


class ServiceProcess(Process):
    @property
    def port(self):
        found = wait_until(lambda: re.search(r'"port": (\d+)', self.output), running=[self])
        return int(found[1])

    def get(self, path):
        """The status and the body."""
        try:
            reply = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}")
        except HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name in (name, f"tensortide_{name}")
            and labels.items() <= sample.labels.items()
        )

    def wait_for_log(self, text):
        wait_until(lambda: text in self.output, running=[self])


class ForkedService(ServiceProcess):
    _spawn = ForkedChild

    def kill(self):
        # It may not have joined the guard's process group yet.
        self.signal(signal.SIGKILL)
        super().kill()


class Deployment(ExitStack):
    """`tables` are merged into DEFAULTS; a value of None removes a key."""

    def __init__(self, folder, name, servers, redis_url, quick_failover=True, **tables):
        super().__init__()
        self.folder, self.name, self.servers = folder, name, servers
        self.module = "tensortide_services"
        self.process_kind = ForkedService
        self.running = defaultdict(list)
        self._numbers = itertools.count()
        kafka = {"bootstrap.servers": servers, **(_QUICK_FAILOVER if quick_failover else {})}
        self._tables = {**DEFAULTS, "kafka": kafka, "redis": {"url": redis_url}}
        self.configure(**tables)
        self.store = self.enter_context(closing(RedisStore(self.config.redis, name)))
        self._producer = None

    def configure(self, **tables):
        """For the services that start from now on."""
        for title, table in tables.items():
            self._tables[title] = {**self._tables.get(title, {}), **table}
        lines = [f'name = "{self.name}"']
        for title, table in self._tables.items():
            lines.append(f"[{title}]")
            lines += [f'"{k}" = {_as_toml(v)}' for k, v in table.items() if v is not None]
        self.path = self.folder / f"{self.name}-{next(self._numbers)}.toml"
        self.path.write_text("\n".join(lines))
        self.config = load_config(self.path, {})

    def stop_all(self):
        for process in self.processes:
            self.forget(process).stop()

    def move_to(self, servers):
        """Use another Kafka cluster, or one whose topics were made anew, from now on."""
        self.servers, self._producer = servers, None
        self.configure(kafka={"bootstrap.servers": servers})

    def start(self, role, *arguments):
        self.running[role].append(process := self.start_command(role, *arguments))
        return process

    def start_command(self, name, *arguments):
        command = [sys.executable, "-m", self.module, name, "--config", self.path, *arguments]
        log = self.folder / f"{name}-{next(self._numbers)}.log"
        env = only_overrides({"OPENBLAS_NUM_THREADS": "1"})
        return self.enter_context(self.process_kind(command, log, env))

    def start_all(self, workers=0, partitioners=1):
        """Returns once the aggregator knows every worker, and each partitioner has a share."""
        readers = [self.start("partitioner") for _ in range(partitioners)]
        aggregator = self.start("aggregator")
        for _ in range(workers):
            self.start("worker")
        self.wait(lambda: aggregator.metric("workers") == workers)
        self.wait(lambda: all(p.metric("source_partitions") for p in readers))
        self.wait(lambda: all(p.get("/readyz")[0] == 200 for p in self.processes))

    @property
    def processes(self):
        return [process for role in ROLES for process in self.running[role]]

    def forget(self, process):
        """It may end without failing a wait."""
        for processes in self.running.values():
            if process in processes:
                processes.remove(process)
        return process

    def wait(self, condition, timeout=240):
        return wait_until(condition, timeout, self.processes)

    def send(self, events, partition=0, topic=None):
        """Dicts as JSON; bytes and None as they are. Does not wait for delivery."""
        if self._producer is None:
            ensure_topics(new_admin(self.config), self.config)
            settings = {"enable.idempotence": True, "reconnect.backoff.max.ms": 200, "log_level": 0}
            settings["queue.buffering.max.messages"] = 0
            self._producer = Producer({"bootstrap.servers": self.servers, **settings})
            self.callback(self._producer.purge)
        for event in events:
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            self._producer.produce(
                topic or self.config.source_topics[0], value, partition=partition
            )
        self._producer.poll(0)

    def flush(self):
        assert self._producer.flush(60) == 0

    def delete_topic(self, suffix):
        """On a real cluster. Whoever needs the topic next creates it."""
        topic, admin = f"{self.name}.{suffix}", new_admin(self.config)
        admin.delete_topics([topic])[topic].result()
        self._producer = None

    def counts(self):
        head = self.store.head()
        return COUNTS.get(head) if head else Counts()

    def wait_for_events(self, events, rejected=0):
        """The counts, once they have reached these. Fails if they have passed them."""

        def reached():
            # On a slow machine a large commit keeps Redis busy.
            with suppress(StoreUnavailableError):
                counts = self.counts()
                return counts.events >= events and counts.rejected >= rejected and counts

        counts = self.wait(reached)
        assert (counts.events, counts.rejected) == (events, rejected), counts
        return counts

    def read_topic(self, suffix):
        topic = f"{self.name}.{suffix}"
        settings = {"group.id": "test", "enable.partition.eof": True, "enable.auto.commit": False}
        settings |= {"bootstrap.servers": self.servers, "fetch.wait.max.ms": 10}
        with closing(Consumer(settings)) as consumer:
            unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in unread])
            messages = []
            while unread:
                message = consumer.poll(60)
                if message.error():
                    unread.discard(message.partition())
                else:
                    messages.append(message)
            return messages

    def dead_letters(self):
        """Each letter's headers as text, with its `key` and `value`."""
        return [
            {"key": letter.key().decode(), "value": letter.value()}
            | {name: text.decode() for name, text in letter.headers()}
            for letter in self.read_topic("dead-letters")
        ]
