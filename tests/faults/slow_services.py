"""The `tensortide` command, whose model also stores the sum of the values that it has learnt,
and whose solves take long whenever the harness asks for that."""

import sys
import time
from pathlib import Path

from tensortide.backends.summaries import slice_totals
from tensortide.sharding.shard import Shard
from tensortide.stream import Stream
from tensortide_services.cli.app import main

SLOW_SECONDS = 3.5
APPLIED_SUM = "applied_sum"


def slowed(method):
    request = Path(sys.argv[3]).with_name(f"slow-{sys.argv[1]}")

    def wrapper(*arguments):
        try:
            request.unlink()
        except FileNotFoundError:
            return method(*arguments)
        time.sleep(SLOW_SECONDS)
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
    main()
