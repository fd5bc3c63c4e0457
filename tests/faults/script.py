"""A seeded stream in which the right batch of every event is known by construction."""

import json

import numpy as np

from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.events.indexer import Indexer
from tensortide.state.decomposition import Decomposition
from tensortide.state.schema.events import COUNTS
from tensortide.stream import Stream

PARTITIONS = 4
_JUNK = [b"{broken", None, b'{"user": "u1", "t": 5}', b'{"user": "u1", "item": 1, "t": 9e9}']


class Script:
    """Ten-second windows with late events, events early within the lateness, and junk."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)
        self.batches = [[]]
        self.junk = {}
        """The bytes by dead-letter key."""
        self._offsets = [0] * PARTITIONS

    @property
    def closed(self):
        """The batches that every partition has passed."""
        return self.batches[:-2]

    def next_window(self):
        """Each partition's messages for one more window."""
        self.batches.append([])
        return [self._messages(partition) for partition in range(PARTITIONS)]

    def models(self, config):
        """The counts and factors after each closed batch, computed without any server."""
        decoder, indexer, stream = Decoder(config), Indexer(config), Stream(config)
        for payloads in self.closed:
            stream.apply(indexer.index(decoder.decode(payloads).events))
            yield COUNTS.get(stream.state), Decomposition(stream.state).factors

    def _messages(self, partition):
        rng, window = self._rng, len(self.batches) - 2
        messages = [self._event(window, window + 0.5)]
        for kind in rng.random(rng.integers(60, 120)):
            if kind < 0.005:
                key = f"{partition}:{self._offsets[partition] + len(messages)}"
                self.junk[key] = _JUNK[rng.integers(len(_JUNK))]
                messages.append(self.junk[key])
            elif kind < 0.01 and window % 3 == 2:
                messages.append(self._event(window, window - rng.uniform(0.1, 1.9)))
            elif kind < 0.03:
                messages.append(self._event(window + 1, window + 1.05))
            else:
                messages.append(self._event(window, window + rng.uniform(0, 0.99)))
        self._offsets[partition] += len(messages)
        return messages

    def _event(self, batch, time_in_windows):
        user = int(self._rng.random() ** 2 * (30 + batch))
        item = int(self._rng.random() ** 2 * 20) + 5 * (user % 3)
        event = {"user": f"u{user}", "item": item, "t": round(10 * time_in_windows, 3)}
        self.batches[batch].append(json.dumps(event).encode())
        return self.batches[batch][-1]
