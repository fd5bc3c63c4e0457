"""Whether the services' memory levels off, and whether their cost follows a window's size."""

import argparse
import re
from pathlib import Path

from benchmarks.services import Feed, by_role, deployed
from benchmarks.timing import print_table

_ROLES = ("partitioner", "aggregator")
_STAGES = 8


def many_windows(windows: int):
    with deployed(4, {}, events={"retention": windows // 4}) as deployment:
        deployment.start_all()
        feed = Feed(deployment, 4, ids=(80, 20))
        for stage in range(1, _STAGES + 1):
            feed.send(windows // _STAGES, 20)
            feed.wait()
            memory = by_role(deployment, "process_resident_memory_bytes")
            redis = deployment.store.connection.redis.info("memory")["used_memory"]
            megabytes = [float(size / 1e6) for size in (*(memory[r][0] for r in _ROLES), redis)]
            yield stage * windows // _STAGES, *megabytes


def growing_windows():
    with deployed(32, {"max_iters": 10, "tol": 0.0}) as deployment:
        deployment.configure(pipeline={"local_below": 10**9})
        deployment.start_all()
        feed = Feed(deployment, 32, ids=(100_000, 10_000))
        # Every partition needs a second window, or it is awaited for the whole idle timeout.
        feed.send(2, 10_000)
        feed.send(1, 10_000, arrow=True)
        feed.wait()
        processes = [deployment.running[role][0] for role in _ROLES]
        resting = [_peak_megabytes(process.pid) for process in processes]
        for events in (300_000, 3_000_000):
            before = by_role(deployment, "process_cpu_seconds_total")
            feed.send(1, events, arrow=True)
            feed.wait()
            after = by_role(deployment, "process_cpu_seconds_total")
            peaks = [_peak_megabytes(p.pid) - r for p, r in zip(processes, resting, strict=True)]
            yield events, *(float((after[r] - before[r])[0]) for r in _ROLES), *peaks


def _peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1e3


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=20_000)
    options, _ = parser.parse_known_args(argv)
    print_table(
        f"Memory with 100 ids and {options.windows // 4:,} time rows retained",
        ["Windows", "Partitioner MB", "Aggregator MB", "Redis MB"],
        many_windows(options.windows),
    )
    print_table(
        "One window: CPU time, and the rise in peak memory",
        ["Events", "Partitioner s", "Aggregator s", "Partitioner MB", "Aggregator MB"],
        growing_windows(),
    )


if __name__ == "__main__":
    main()
