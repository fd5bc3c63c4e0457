"""A seeded stream, and what the services have to make of it, computed without any server."""

import json
from copy import deepcopy

import numpy as np
from tests.support.simulated_services import Simulation

from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.events.indexer import Indexer
from tensortide.state.decomposition import Decomposition
from tensortide.state.id_rows import turnover
from tensortide.state.schema.events import COUNTS
from tensortide.state.schema.model import BATCHES
from tensortide.stream import Stream

PARTITIONS = 4
WINDOW, RETENTION = 10, 40
_START, _STRAY = 1_000_000, 500_000_000
_JUNK = [b"{broken", None, b'{"user": "u1", "t": 5}', b'{"user": 1, "item": 1, "t": 9e9, "v": 1}']


def history_of(state):
    return BATCHES.get(state), turnover(state, 0)


class Script(Simulation):
    """Each event has a random value, so that sums show one lost or doubled."""

    def __init__(self, seed, config, send):
        self._rng, self._send = np.random.default_rng(seed), send
        self._decoder, self._stream = Decoder(config), Stream(config)
        self._indexer = Indexer(config, self._stream.state)
        self.messages = [[] for _ in range(PARTITIONS)]
        self.models = {}
        """The counts and factors of each version, by `history_of` it."""
        self.old, self.expired, self.of_guests = set(), set(), set()
        """The places of events that may be too old, that were, and that are to be erased."""
        self._learnt_places = set()
        self.learnt_events = self.stray_events = self._window = 0
        super().__init__(PARTITIONS, config=config)

    def next_window(self, delayed=0):
        """With late events, events early within the lateness, and junk."""
        rng, start = self._rng, _START + WINDOW * self._window
        for partition in range(PARTITIONS):
            times = np.sort(start + rng.uniform(0, WINDOW, rng.integers(60, 120))).tolist()
            for place, kind in enumerate(rng.random(len(times))):
                if kind < 0.005:
                    times[place] = None
                elif kind < delayed + 0.01 * (self._window % 3 == 2):
                    times[place] -= rng.uniform(10, 25)
                elif kind < 0.03:
                    times[place] += 0.9
            self._write(times, partition)
        self._window += 1

    def stray(self):
        """One far ahead, and one far behind."""
        for time in (_STRAY + self._rng.integers(1000), self._rng.integers(1000)):
            places = self._write([float(time)], self._rng.integers(PARTITIONS))
        self.old |= places
        self.stray_events += 1

    def lone_stray(self):
        """With nothing to compare it with, silence closes its window."""
        self._write([_STRAY / 10], 0)

    def visit(self, guest, value):
        """Events of an id that is to be erased, in the coming window."""
        for partition in range(PARTITIONS):
            times = [_START + WINDOW * self._window + 0.5] * 2
            self.of_guests |= self._write(times, partition, user=guest, v=value)

    def erase_guest(self, guest):
        self._stream.erase("user", [guest], {})
        self._note_model()
        self.erase(self.of_guests - self._learnt_places)

    def backfill(self):
        """Of windows that are new, that were learnt, or that are no longer retained."""
        start = _START + WINDOW * (self._window - self._rng.choice([12, 30, 60]))
        for partition in range(PARTITIONS):
            times = np.sort(start + self._rng.uniform(0, 3 * WINDOW, 150))
            self.old |= self._write(times.tolist(), partition)

    def outlier(self):
        self._write([_START + WINDOW * self._window + 0.5], 0, v=4_294_967_295)

    def replace_topic(self):
        self.messages = [[] for _ in self.messages]
        for places in self.old, self.expired, self.of_guests, self._learnt_places:
            places.clear()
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
        self._learnt_places |= places
        places = sorted(places)
        events = self._decoder.decode([self.messages[p][offset] for p, offset in places]).events
        is_expired = self._indexer.expired(events.starts)
        self.expired |= {places[source] for source in events.sources[is_expired]}
        self.rejected += int(is_expired.sum())
        if len(events := events[~is_expired]):
            self._stream.apply(self._indexer.index(events))
            self.learnt_events += len(events)
            self._note_model()

    def _note_model(self):
        state = self._stream.state
        self.models[history_of(state)] = COUNTS.get(state), deepcopy(Decomposition(state).factors)

    def _write(self, times, partition, **fields):
        """Returns the events' places."""
        times, first = [time and round(time, 3) for time in times], len(self.messages[partition])
        messages = [self._message(time, fields) for time in times]
        self.messages[partition] += messages
        self._send(messages, int(partition))
        self.send(times, partition)
        return {(int(partition), first + n) for n in range(len(times))}

    def _message(self, time, fields):
        rng = self._rng
        if time is None:
            return _JUNK[rng.integers(len(_JUNK))]
        user = int(rng.random() ** 2 * (30 + self._window))
        item = int(rng.random() ** 2 * 20) + 5 * (user % 3)
        event = {"user": f"u{user}", "item": item, "t": time, "v": int(rng.integers(1, 1000))}
        return json.dumps(event | fields).encode()
