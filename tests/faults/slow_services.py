"""The `tensortide` command, whose model also stores the sum of the values that it has learnt,
and whose solves take long whenever the harness asks for that."""

import sys
import time
from pathlib import Path

from tensortide.backends.summaries import slice_totals
from tensortide.config.root import load_config
from tensortide.sharding.shard import Shard
from tensortide.stream import Stream
from tensortide_services.cli.app import main
from tensortide_services.kafka.mock_brokers import MockBrokers

APPLIED_SUM = "applied_sum"


def slowed(method):
    request = Path(sys.argv[3]).with_name(f"slow-{sys.argv[1]}")

    def wrapper(*arguments):
        try:
            request.unlink()
        except FileNotFoundError:
            return method(*arguments)
        time.sleep(load_config(Path(sys.argv[3])).kafka["max.poll.interval.ms"] / 1000 + 1)
        return method(*arguments)

    return wrapper


def summed(apply):
    def wrapper(stream, window):
        total = int(slice_totals(window.entries)[-1].sum())
        progress = apply(stream, window)
        stream.state.meta[APPLIED_SUM] = stream.state.meta.get(APPLIED_SUM, 0) + total
        return progress

    return wrapper


if __name__ == "__main__":
    Stream.apply, Shard.answer = slowed(summed(Stream.apply)), slowed(Shard.answer)
    # Polling would otherwise take most of a run's CPU.
    MockBrokers.source_fetch_wait_ms = 100
    main()
