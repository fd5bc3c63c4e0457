"""Random visits of users to pages, a window at a time, to plant anomalies in."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from tensortide.anomalies.layout import ALERT_SCORE
from tensortide.anomalies.reading import anomalies_since
from tensortide.config.root import parse_config
from tensortide.core.calendar import microseconds
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import encode_ids
from tensortide.ingest.events.indexer import Indexer
from tensortide.stream import Stream

MONDAY = microseconds(datetime(2024, 1, 1, tzinfo=UTC))
USERS = encode_ids(pl.Series([f"u{n}" for n in range(5000)]))
PAGES = encode_ids(pl.Series([f"p{n}" for n in range(5000)]))


@dataclass
class Visits:
    users: np.ndarray
    pages: np.ndarray
    values: np.ndarray

    def move(self, count, users, pages):
        """Send some visits to a block of users and pages, which leaves their number as it was."""
        self.users[:count] = np.resize(users, count)
        self.pages[:count] = np.resize(np.repeat(pages, len(users)), count)
        return self


class Traffic:
    def __init__(self, window="1d", first=MONDAY, model=None, anomalies=None, **events):
        events = {"modes": ["user", "page"], "time": "at", "window": window, "seen": [], **events}
        tables = {"events": events, "model": {"rank": 4, **(model or {})}}
        self.config = parse_config({"name": "visits", "anomalies": anomalies or {}, **tables})
        self.calendar, self.rng = self.config.events.calendar(), np.random.default_rng(0)
        self.start = self.calendar.start(first)
        """Of the coming window."""
        self.resume(None)

    def resume(self, state):
        self.stream = Stream(self.config, state)
        self.indexer, self.state = Indexer(self.config, state), self.stream.state

    def visits(self, rate, ids=30):
        """Low numbers are the popular ones, and even users favour even pages."""
        count = self.rng.poisson(rate)
        users, pages = (ids * self.rng.random((2, count)) ** 1.5).astype(np.uint32)
        pages = np.where(self.rng.random(count) < 0.95, pages // 2 * 2 + users % 2, pages)
        return Visits(users, pages, np.ones(count))

    def events(self, visits, start):
        ids = _coded(USERS, visits.users), _coded(PAGES, visits.pages)
        times = np.full(len(visits.users), start)
        return Events(ids, times, times, visits.values, np.arange(len(times)))

    def send(self, visits):
        """Fill the coming window, and return its start."""
        start, self.start = self.start, self.calendar.end(self.start)
        if len(visits.users):
            self.stream.apply(self.indexer.index(self.events(visits, start)))
        return start

    def run(self, windows, rate=300):
        """`rate` is a number, or a function of the window's local start."""
        for _ in range(windows):
            self.send(
                self.visits(rate(self.calendar.local(self.start)) if callable(rate) else rate)
            )
        return self

    def scores(self):
        return anomalies_since(self.state, -1)

    def alerts(self):
        return [anomaly for anomaly in self.scores() if anomaly.score >= ALERT_SCORE]


def _coded(ids, numbers):
    return ids.recoded(ids.codes[numbers])


def office_hours(moment):
    return 200 * (9 <= moment.hour < 17 and moment.weekday() < 5)


def quiet_weekends(moment):
    return 600 if moment.weekday() < 5 else 150


def named(anomaly):
    return {cause.id for cause in anomaly.ids}
