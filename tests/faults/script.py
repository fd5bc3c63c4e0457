"""A seeded stream, and what the services have to make of it, computed without any server."""

import json
from copy import deepcopy

import numpy as np
from tests.support.simulated_services import Simulation

from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.events.indexer import Indexer
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import COUNTS
from tensortide.stream import Stream

PARTITIONS = 4
WINDOW, RETENTION = 10, 40
_START, _STRAY = 1_000_000, 500_000_000
_JUNK = [b"{broken", None, b'{"user": "u1", "t": 5}', b'{"user": 1, "item": 1, "t": 9e9, "v": 1}']


class Script(Simulation):
    """Each event has a random value, so that sums show one lost or doubled."""

    def __init__(self, seed, config, send):
        self._rng, self._send = np.random.default_rng(seed), send
        self._decoder, self._indexer, self._stream = (
            Decoder(config),
            Indexer(config),
            Stream(config),
        )
        self.messages = [[] for _ in range(PARTITIONS)]
        self.models, self.expired = [], set()
        """The counts and factors after each batch, and the places of events that were too old."""
        self.learnt_events = self.stray_events = self._window = 0
        super().__init__(PARTITIONS, config=config)

    def next_window(self):
        """With late events, events early within the lateness, and junk."""
        rng, start = self._rng, _START + WINDOW * self._window
        for partition in range(PARTITIONS):
            times = np.sort(start + rng.uniform(0, WINDOW, rng.integers(60, 120))).tolist()
            for place, kind in enumerate(rng.random(len(times))):
                if kind < 0.005:
                    times[place] = None
                elif kind < 0.01 and self._window % 3 == 2:
                    times[place] -= rng.uniform(10, 25)
                elif kind < 0.03:
                    times[place] += 0.9
            self._write(times, partition)
        self._window += 1

    def stray(self):
        """One far ahead, and one far behind."""
        for time in (_STRAY + self._rng.integers(1000), self._rng.integers(1000)):
            self._write([float(time)], self._rng.integers(PARTITIONS))
        self.stray_events += 1

    def backfill(self):
        """Of windows that are new, that were learnt, or that are no longer retained."""
        start = _START + WINDOW * (self._window - self._rng.choice([12, 30, 60]))
        for partition in range(PARTITIONS):
            self._write(np.sort(start + self._rng.uniform(0, 3 * WINDOW, 150)).tolist(), partition)

    def outlier(self):
        self._write([_START + WINDOW * self._window + 0.5], 0, value=4_294_967_295)

    def replace_topic(self):
        self.messages, self.expired = [[] for _ in self.messages], set()
        self.stray_events = 0
        self.replace_logs()

    @property
    def junk(self):
        return {(p, at) for p, log in enumerate(self.logs) for at, t in enumerate(log) if t is None}

    def value_at(self, partition, offset):
        return json.loads(self.messages[partition][offset])["v"]

    def is_learnt(self, start):
        return self._indexer.has_row(start)

    def learn(self, places, batch):
        places = sorted(places)
        events = self._decoder.decode([self.messages[p][offset] for p, offset in places]).events
        is_expired = self._indexer.expired(events.starts)
        self.expired |= {places[source] for source in events.sources[is_expired]}
        self.rejected += int(is_expired.sum())
        if len(events := events[~is_expired]):
            self._stream.apply(self._indexer.index(events))
            self.learnt_events += len(events)
            state = self._stream.state
            self.models.append((COUNTS.get(state), deepcopy(Decomposition(state).factors)))

    def _write(self, times, partition, value=None):
        times = [time and round(time, 3) for time in times]
        messages = [self._message(time, value) for time in times]
        self.messages[partition] += messages
        self._send(messages, int(partition))
        self.send(times, partition)

    def _message(self, time, value):
        rng = self._rng
        if time is None:
            return _JUNK[rng.integers(len(_JUNK))]
        user = int(rng.random() ** 2 * (30 + self._window))
        item = int(rng.random() ** 2 * 20) + 5 * (user % 3)
        value = value or int(rng.integers(1, 1000))
        return json.dumps({"user": f"u{user}", "item": item, "t": time, "v": value}).encode()
