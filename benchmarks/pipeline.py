"""Events a second from a backlog to Redis, beside a loop that only consumes and decodes."""

import argparse
import signal
import time
from collections.abc import Callable
from contextlib import closing

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.services import Feed, by_role, deployed
from benchmarks.timing import print_table, seconds
from tensortide_services.partitioner.reader import PREFETCHING

# The test cluster keeps 5 MiB of each, and the backlog has to fit.
_PARTITIONS = 32
_IDS = (100_000, 10_000)
_MODELS = {"Poisson": {}, "DTD": {"loss": "gaussian", "solver": "dtd"}}


class _Event(msgspec.Struct, gc=False):
    user: str
    item: str
    t: int


def bare_rate(
    servers: str, events: int, topic: str, partitions: int, prefetching: dict | None = None
) -> float:
    settings = {"bootstrap.servers": servers, "group.id": "bare", "fetch.queue.backoff.ms": 10}
    settings |= prefetching or {}
    decode = msgspec.json.Decoder(_Event).decode
    with closing(Consumer(settings | {"fetch.wait.max.ms": 10})) as consumer:
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(partitions)])
        consumer.poll(30)
        began, count = time.perf_counter(), 0
        while count < events:
            count += len([decode(message.value()) for message in consumer.consume(1000, 0.1)])
        return count / (time.perf_counter() - began)


def backlog_seconds(deployment, send: Callable[[], None], wait: Callable[[], None]) -> float:
    [partitioner] = deployment.running["partitioner"]
    partitioner.signal(signal.SIGSTOP)
    send()
    partitioner.signal(signal.SIGCONT)
    return seconds(wait)


def measure(
    model: dict, arrow: bool, windows: int, events: int, broker: str | None
) -> tuple[float, ...]:
    """The rate, and the partitioner's and aggregator's CPU µs an event. For JSON, then the rates of
    the partitioner, while the aggregator waits for one long window, and of the bare loop."""
    # The partitioner stays in its group while it is stopped.
    with deployed(_PARTITIONS, model, broker, kafka={"session.timeout.ms": 60_000}) as deployment:
        deployment.start_all()
        feed, total = Feed(deployment, _PARTITIONS, _IDS), windows * events
        feed.send(4, min(events, 100_000), arrow)
        feed.wait()
        before = by_role(deployment, "process_cpu_seconds_total")
        taken = backlog_seconds(deployment, lambda: feed.send(windows, events, arrow), feed.wait)
        after = by_role(deployment, "process_cpu_seconds_total")
        costs = [(after[r] - before[r]).sum() / total * 1e6 for r in ("partitioner", "aggregator")]
        if arrow:
            return total / taken, *costs
        own = backlog_seconds(deployment, lambda: feed.send(1, total), feed.wait_until_read)
        feed.wait()
        deployment.stop_all()
        source = deployment.servers, total, deployment.config.source_topics[0], _PARTITIONS
        bare = max(bare_rate(*source), bare_rate(*source, PREFETCHING))
        return total / taken, *costs, total / own, bare


def rows(models: list[str], windows: int, events: int, broker: str | None):
    for name in models:
        json_rate, *costs, own, bare = measure(_MODELS[name], False, windows, events, broker)
        shares = f"{json_rate / bare:.0%} of {bare:,.0f} (bare); the partitioner {own / bare:.0%}"
        yield name, "JSON", json_rate, *costs, shares
        rate, *costs = measure(_MODELS[name], True, windows, events, broker)
        yield name, "Arrow", rate, *costs, f"{rate / json_rate:.1f}× JSON"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=10)
    parser.add_argument("--window-events", type=int, default=200_000)
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=list(_MODELS))
    parser.add_argument("--kafka", help="a broker's address, in place of the test cluster")
    options, _ = parser.parse_known_args(argv)
    print_table(
        f"A backlog of {options.windows} windows of {options.window_events:,} events, rank 16",
        ["Model", "Messages", "Events/s", "Partitioner µs", "Aggregator µs", "Ratio"],
        rows(options.models, options.windows, options.window_events, options.kafka),
    )


if __name__ == "__main__":
    main()
