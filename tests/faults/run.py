"""One run: fresh servers and services, a stream, some faults, and then the checks."""

import random
import secrets
import threading
import time
from concurrent.futures import wait
from contextlib import ExitStack, suppress

import numpy as np
from msgspec.structs import replace
from tests.faults.kinds import BROKERS, KINDS
from tests.faults.script import RETENTION, Script, history_of
from tests.faults.slow_services import APPLIED_SUM
from tests.support.deployment import Deployment

from tensortide.errors import StoreUnavailableError
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import COUNTS
from tensortide.state.schema.model import BATCHES
from tensortide.store.connection import Connection
from tensortide.store.mirror import Mirror
from tensortide_services.dev.mock_cluster import MockCluster
from tensortide_services.dev.redis_server import RedisServer
from tensortide_services.kafka.clients import new_admin
from tensortide_services.kafka.topics import all_topics
from tensortide_services.protocol.checkpoint import stored_checkpoint

_MODELS = [{}, {"loss": "poisson", "solver": "auto"}]
# All windows on the workers, about half of them, and none.
_LOCAL_BELOW = [0, 360, 0, 360, 10**6]
_ON_A_REAL_CLUSTER = {"max.poll.interval.ms": 6000}
_ON_THE_TEST_CLUSTER = {"max.poll.interval.ms": 2500, "fetch.wait.max.ms": 20}
_POLL_SECONDS = 0.1


class _Services(Deployment):
    def wait(self, condition, timeout=400):
        return super().wait(lambda: condition() or time.sleep(_POLL_SECONDS), timeout)


class Run(ExitStack):
    """Odd seeds close windows on silence, as by default. Only the others have one right model."""

    def __init__(self, folder, seed, servers=None):
        super().__init__()
        self.rng, self.is_exact = random.Random(seed), seed % 2 == 0
        self.kafka = None if servers else self.enter_context(MockCluster(BROKERS))
        self.redis = self.enter_context(RedisServer(folder / "redis"))
        tables = {
            "events": {"value": "v", "missing": "zero", "retention": RETENTION},
            "model": _MODELS[seed // 2 % len(_MODELS)],
            "pipeline": {
                "idle_timeout": 1e6 if self.is_exact else None,
                "max_workers": 4,
                "local_below": _LOCAL_BELOW[seed % len(_LOCAL_BELOW)],
            },
            "kafka": _ON_A_REAL_CLUSTER if servers else _ON_THE_TEST_CLUSTER,
        }
        name = f"faults-{secrets.token_hex(4)}"
        if servers:
            self.callback(self._delete_topics)
        where = servers or self.kafka.servers, self.redis.url, not servers
        self.services = self.enter_context(_Services(folder, name, *where, **tables))
        self.services.module = "tests.faults.slow_services"
        self.script = Script(seed, self.services.config, self.services.send)
        self._seen, self._reader_errors, self._begins_astray = {}, [], seed % 4 == 3
        self.guests = []
        self._before_topic, self._old_letters, self._repeats = (0, 0, 0), set(), 0

    def begin(self):
        self.services.start_all(workers=2, partitioners=2)
        ended = threading.Event()
        reader = threading.Thread(target=self._read_throughout, args=[ended])
        reader.start()
        self.callback(reader.join)
        self.callback(ended.set)
        if self._begins_astray:
            self.script.lone_stray()
            self.services.wait_for_events(1)
        self.feed(4)
        self.catch_up()

    def strike(self, kind):
        """The seconds from the end of the fault's cause until the model is current again."""
        self.feed(2)
        time.sleep(self.rng.uniform(0, 0.1))
        KINDS[kind](self)
        began = time.monotonic()
        self.feed(1)
        self.catch_up()
        return time.monotonic() - began

    def check(self):
        """Returns the events applied, those rejected, letters repeated, and versions read."""
        counts = self.check_topic()
        self.services.wait(lambda: self.services.store.head().stamp in self._seen, timeout=30)
        assert not self._reader_errors
        assert not set(self.guests) & set(self.services.store.load().ids[0])
        for history, counts_seen, factors in list(self._seen.values()) if self.is_exact else ():
            expected_counts, expected_factors = self.script.models[history]
            assert counts_seen == replace(expected_counts, rejected=counts_seen.rejected)
            for found, expected in zip(factors, expected_factors, strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())
        return counts.events, counts.rejected, self._repeats, len(self._seen) * self.is_exact

    def check_topic(self):
        """Each event of the present topic is applied, waits or has a letter: one of the three."""
        script, (events_before, rejected_before, sum_before) = self.script, self._before_topic
        self.services.wait(self.is_at_rest)
        head = self.services.store.head()
        counts, checkpoint = COUNTS.get(head), stored_checkpoint(head)
        self.services.wait(lambda: script.junk <= self._letters().keys())
        letters = self._letters()
        assert all(script.messages[p][at] == values[0] for (p, at), values in letters.items())
        self._repeats += sum(len(values) - 1 for values in letters.values())

        ends = [cursor.position.offset for cursor in checkpoint.cursors]
        taken_in = {(p, at) for p, end in enumerate(ends) for at in range(end)}
        waiting = script.open_places() if self.is_exact else script.places_from(10**8)
        assert not waiting & letters.keys() and checkpoint.to_replay == len(waiting)
        assert not self.is_exact or letters.keys() == script.junk | script.expired
        assert letters.keys() <= script.junk | script.old
        # Where silence closes windows, any event of an erased id may have been in time. Those have
        # the value 0, so that the sum still tells of every other event.
        left_out = script.erased if self.is_exact else script.of_guests
        applied = taken_in - waiting - letters.keys() - left_out
        in_doubt = 0 if self.is_exact else len(left_out)
        assert 0 <= counts.events - events_before - len(applied) <= in_doubt
        assert counts.rejected - rejected_before == len(taken_in & letters.keys())
        assert head.meta[APPLIED_SUM] - sum_before == sum(script.value_at(*at) for at in applied)
        self._before_topic = counts.events, counts.rejected, head.meta[APPLIED_SUM]
        self._old_letters |= {cursor.topic_id for cursor in checkpoint.cursors}
        return counts

    def pick(self, role):
        return self.rng.choice(self.services.running[role])

    def feed(self, windows):
        for _ in range(windows):
            self.script.next_window()

    def catch_up(self):
        script = self.script
        script.read_all()
        due = script.learnt_events + script.rejected + script.epoch.trigger.rejected

        def is_current():
            with suppress(StoreUnavailableError):
                counts = self.services.counts()
                return counts.events + counts.rejected >= due

        self.services.wait(is_current)

    def start_in_mid_stream(self, role, sign):
        """Keep the pipeline busy until the new process logs `sign`."""
        process = self.services.start(role)
        process.wait_for_log("serving metrics")
        self.feed(2)
        process.wait_for_log(sign)

    def is_at_rest(self):
        script = self.script
        script.read_all()
        checkpoint = stored_checkpoint(self.services.store.head())
        offsets = [cursor.position.offset for cursor in checkpoint.cursors]
        if self.is_exact:
            expected = list(script.epoch.offsets.values()), script.epoch.trigger.open.events
        else:
            expected = list(map(len, script.logs)), script.stray_events
        return (offsets, checkpoint.to_replay) == expected

    def _delete_topics(self):
        admin = new_admin(self.services.config)
        topics = [topic.name for topic in all_topics(self.services.config)]
        wait(admin.delete_topics(topics).values())

    def _letters(self):
        letters = {}
        for letter in self.services.dead_letters():
            if letter["topic_id"] not in self._old_letters:
                place = tuple(map(int, letter["key"].split(":")))
                letters.setdefault(place, []).append(letter["value"])
        return letters

    def _read_throughout(self, ended):
        mirror = Mirror(Connection(self.services.config.redis, self.services.name))
        while not ended.wait(_POLL_SECONDS):
            try:
                head = mirror.refresh()
                if head and BATCHES.get(head) and head.stamp not in self._seen:
                    factors = Decomposition(mirror.state).factors
                    self._seen[head.stamp] = history_of(mirror.state), COUNTS.get(head), factors
            except StoreUnavailableError:
                continue
            except Exception as error:
                self._reader_errors.append(error)
