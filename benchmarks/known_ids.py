"""The cost of a 10,000-event window through to Redis, with 100,000 and with 10M known ids.

Users and items are drawn evenly, so that almost every event touches a row of its own. The two
models take turns, each with its own server. Time is the CPU time of this process plus Redis's.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.served import ServedModel
from benchmarks.timing import print_table
from tensortide.kernels.blas import one_blas_thread

EVENTS = 10_000


def window_cost(model: ServedModel) -> np.ndarray:
    """Milliseconds to index, to learn and to commit one window, and kilobytes sent."""
    events, sent = model.random_events(EVENTS), model.redis_stat("total_net_input_bytes")
    marks = [time.process_time()]
    window = model.indexer.index(events)
    marks.append(time.process_time())
    model.stream.apply(window)
    marks.append(time.process_time())
    before = model.redis_seconds()
    model.store.commit(model.stream.state)
    marks.append(time.process_time() + model.redis_seconds() - before)
    sent = model.redis_stat("total_net_input_bytes") - sent
    return np.array([*np.diff(marks) * 1e3, (marks[-1] - marks[0]) * 1e3, sent / 1e3])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=1000)
    parser.add_argument("--ids", type=int, default=10_000_000)
    parser.add_argument("--loss", default="poisson")
    options = parser.parse_known_args(argv)[0]
    with ExitStack() as stack:
        # As in the aggregator. Its idle threads would spin, and count as CPU time.
        stack.enter_context(one_blas_thread())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = {
            ids: stack.enter_context(ServedModel(folder, ids * 9 // 10, ids // 10, options.loss))
            for ids in (100_000, options.ids)
        }
        costs = [list(map(window_cost, models.values())) for _ in range(options.windows)]
    small, large = np.mean(costs, axis=0)
    print_table(
        f"A window of {EVENTS:,} events, {options.loss}, mean of {options.windows:,}",
        ["Known ids", "Index, ms", "Learn, ms", "Commit, ms", "Total, ms", "To Redis, kB"],
        [["100,000", *small], [f"{options.ids:,}", *large], ["ratio", *large / small]],
    )


if __name__ == "__main__":
    main()
