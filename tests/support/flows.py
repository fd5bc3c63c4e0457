"""Flows among 200 hosts, about 2,000 a minute, to plant attacks in."""

import copy
from functools import cache

import numpy as np

from support.traffic import Traffic, Visits
from tensortide.client import Client
from tensortide.state import State
from tensortide.state.table import Table

MINUTE = 60_000_000
ATTACKER, VICTIM = 150, 77


class Flows(Traffic):
    """Users stand for sources and pages for targets. It starts with two calm hours."""

    def __init__(self, minutes=120, **keys):
        super().__init__("1m", model={"rank": 2, "max_iters": 1}, **keys)
        if minutes:
            calm = _calm(minutes)
            self.start, self.rng = calm.start, copy.deepcopy(calm.rng)
            self.resume(_copied(calm.state))

    def flows(self, rate=2000):
        return self.visits(rate, 200)

    def calm(self, minutes, rate=2000):
        for _ in range(minutes):
            self.send(self.flows(rate))
        return self

    def flood(self, minutes, size=3000, source=ATTACKER, target=VICTIM):
        """Returns the start of each minute."""
        return [self.send(joined(self.flows(), [source] * size, target)) for _ in range(minutes)]

    def late(self, visits, start):
        self.stream.apply(self.indexer.index(self.events(visits, start)))

    def client(self):
        return Client.from_state(self.state)


@cache
def _calm(minutes):
    return Flows(0).calm(minutes)


def _copied(state):
    tables = {name: Table.of(t.data.copy(), t.first) for name, t in state.tables.items()}
    return State(copy.deepcopy(state.meta), dict(state.arrays), tables, copy.deepcopy(state.ids))


def joined(visits, users, pages):
    users, pages = np.broadcast_arrays(np.uint32(users), np.uint32(pages))
    return Visits(
        np.append(visits.users, users),
        np.append(visits.pages, pages),
        np.append(visits.values, np.ones(len(users))),
    )
