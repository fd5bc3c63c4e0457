"""The `tensortide` command for the benchmark of scaling.

A partitioner reads no further than the offset in the file `gate`, for as long as that exists, so
that every deployment can read one topic. A worker notes the CPU time of each round.
"""

import os
import sys
import time
from pathlib import Path

from tensortide_services.cli.app import main as command
from tensortide_services.partitioner.reader import Reader
from tensortide_services.partitioner.splitter import Splitter
from tensortide_services.worker.shards import HeldShards


def instrument(folder: Path) -> None:
    gate = folder / "gate"
    limit = int(gate.read_text())
    fetch, has_room, answer = Reader._fetch, Splitter.has_room, HeldShards.answer

    def gated_fetch(reader):
        messages = fetch(reader)
        return [m for m in messages if m.offset() < limit] if gate.exists() else messages

    def gated_room(splitter, *arguments):
        return has_room(splitter, *arguments) and (splitter.offset < limit or not gate.exists())

    def timed_answer(shards, partition, request, shared):
        began = time.thread_time()
        result = answer(shards, partition, request, shared)
        if not gate.exists():
            with (folder / f"rounds-{os.getpid()}").open("a") as rounds:
                print(request.id, time.thread_time() - began, file=rounds)
        return result

    Reader._fetch, Splitter.has_room, HeldShards.answer = gated_fetch, gated_room, timed_answer


if __name__ == "__main__":
    instrument(Path(sys.argv[3]).parent)
    command()
