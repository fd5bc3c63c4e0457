"""The `tensortide` command for the benchmark of scaling.

A partitioner reads no further than the offset in the file `gate`, so that every deployment can read
one topic a window at a time. A worker notes the CPU time of each round, and the metric of stages
counts CPU time too. If the file `credit` exists, senders use the test cluster's flow control.
"""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tensortide.solvers.component_search import solver
from tensortide_services.cli.app import main as command
from tensortide_services.kafka.brokers import Brokers
from tensortide_services.kafka.mock_brokers import MockBrokers
from tensortide_services.partitioner.reader import Reader
from tensortide_services.partitioner.splitter import Splitter
from tensortide_services.runtime.metrics import Metric, Metrics
from tensortide_services.worker.shards import HeldShards


def gate_reading(gate: Path) -> None:
    fetch, has_room, limit = Reader._fetch, Splitter.has_room, 0

    def gated_fetch(reader, seconds):
        # By now, a partition that had messages dropped is unassigned, and will be read again.
        nonlocal limit
        limit = int(gate.read_text() or limit)
        messages = fetch(reader, seconds)
        reader._notices = [notice for notice in reader._notices if notice.offset() <= limit]
        is_before = messages.offsets < limit
        return messages if is_before.all() else messages.where(is_before)

    def gated_room(splitter, *arguments):
        return has_room(splitter, *arguments) and splitter.offset < limit

    Reader._fetch, Splitter.has_room = gated_fetch, gated_room


def note_rounds(folder: Path) -> None:
    answer = HeldShards.answer

    def timed_answer(shards, partition, request, shared):
        began = time.thread_time()
        result = answer(shards, partition, request, shared)
        with (folder / f"rounds-{os.getpid()}").open("a") as rounds:
            print(request.id, time.thread_time() - began, file=rounds)
        return result

    HeldShards.answer = timed_answer


def time_stages_by_cpu() -> None:
    timing = Metrics.timing

    @contextmanager
    def both(metrics, stage):
        began = time.thread_time()
        with timing(metrics, stage):
            yield
        metrics(Metric.STAGE_SECONDS, f"{stage} CPU").observe(time.thread_time() - began)

    Metrics.timing = both


if __name__ == "__main__":
    folder = Path(sys.argv[3]).parent
    if (folder / "credit").exists():
        Brokers.credit, Brokers.needs_credit = MockBrokers.credit, True
    # After the small windows of the warm-up, each large one would get a search for its size.
    solver.is_oversized = lambda *_: False
    gate_reading(folder / "gate")
    note_rounds(folder)
    time_stages_by_cpu()
    command()
