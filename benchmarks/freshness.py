"""The delay from an event to `top` and to an alert, and what showing the open windows costs."""

import argparse
import time

import numpy as np
import polars as pl
from tests.support.serving import serving

from benchmarks.services import arrow_batches, by_role, deployed, zipf_events
from benchmarks.timing import print_table
from tensortide import Client
from tensortide.errors import StoreError
from tensortide_services.server.origins import RedisOrigin

_DAY, _FIRST_DAY, _DAYS, _EVENTS_A_DAY = 86_400, 1_700_049_600, 14, 5000
_IDS, _PARTITIONS = (100_000, 10_000), 4
# The test cluster keeps 5 MiB of a partition.
_EVENTS_AT_ONCE = 100_000
_TODAY = _FIRST_DAY + _DAYS * _DAY


def delay(condition, began: float) -> float:
    while not condition():
        time.sleep(0.01)
    return time.perf_counter() - began


class Shop:
    def __init__(self, deployment) -> None:
        self.deployment, self._rng, self.sent = deployment, np.random.default_rng(0), 0
        self.client = Client(deployment.config.redis, deployment.name)

    def send(self, events: int, start: int) -> None:
        """Returns once the partitioner has read them."""
        for first in range(0, events, _EVENTS_AT_ONCE):
            count = min(events - first, _EVENTS_AT_ONCE)
            frame = zipf_events(self._rng, _IDS, np.zeros(count, int)).with_columns(t=pl.lit(start))
            for number in range(_PARTITIONS):
                self.deployment.send(arrow_batches(frame[number::_PARTITIONS]), number)
            self.sent += count
            self.deployment.wait(lambda: self._read() >= self.sent)

    def click(self, user: str, item: str, times: int = 1) -> float:
        began = time.perf_counter()
        self.deployment.send([{"user": user, "item": item, "t": _TODAY}] * times)
        self.sent += times
        return began

    def to_top(self, ask, user: str) -> float:
        best = ask(user)[0]
        return delay(lambda: best not in ask(user), self.click(user, best))

    def by_client(self, user: str) -> list[str]:
        try:
            return self.client.top("item", {"user": user}, exclude_seen=True).ids
        except StoreError:
            return []

    def to_alert(self, user: str, events: int) -> float:
        began = self.click(user, "i1", events)
        return delay(lambda: self.client.incidents(ids={"user": user}), began)

    def _read(self) -> float:
        return by_role(self.deployment, "events_read_total")["partitioner"].sum()


def log_megabytes(deployment) -> float:
    redis = deployment.store.connection.redis
    return sum(redis.memory_usage(key) or 0 for key in redis.keys("{bench}:open*")) / 1e6


def show_seconds(deployment) -> np.ndarray:
    """Wall time that the partitioner and the aggregator have spent on the open windows."""
    processes = (deployment.running[role][0] for role in ("partitioner", "aggregator"))
    return np.array([process.metric("stage_seconds_sum", stage="show") for process in processes])


def rows(sizes: list[int], clicks: int):
    with deployed(_PARTITIONS, {}, events={"window": "1d"}) as deployment:
        deployment.start_all()
        shop, waiting = Shop(deployment), 0
        for day in range(_DAYS):
            shop.send(_EVENTS_A_DAY, _FIRST_DAY + day * _DAY)
        with serving(RedisOrigin(deployment.config.redis, deployment.name, 30)) as api:

            def by_http(user: str) -> list[str]:
                return api.ask("top", mode="item", given={"user": user}, exclude_seen=True)["ids"]

            for size in sizes:
                before = show_seconds(deployment)
                shop.send(size - waiting, _TODAY)
                shares = (show_seconds(deployment) - before) / (size - waiting) * 1e6
                deployment.wait_for_events(_DAYS * _EVENTS_A_DAY)
                waiting, delays = size, []
                for name, ask in (("client", shop.by_client), ("http", by_http)):
                    found = [shop.to_top(ask, f"{name}{size}-{n}") for n in range(clicks)]
                    delays += float(np.median(found)), max(found)
                alert = shop.to_alert(f"flood{size}", 2000) if size <= _EVENTS_A_DAY else None
                yield size, *delays, alert, log_megabytes(deployment), *shares.tolist()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open-events", type=int, nargs="+", default=[2000, 10_000_000])
    parser.add_argument("--clicks", type=int, default=20)
    options, _ = parser.parse_known_args(argv)
    print_table(
        "Seconds from sending an event to its effect, with a window of one day",
        [
            "Open events",
            "Client",
            "worst",
            "HTTP",
            "worst",
            "Alert",
            "MB in Redis",
            "Partitioner µs",
            "Aggregator µs",
        ],
        rows(options.open_events, options.clicks),
    )


if __name__ == "__main__":
    main()
