"""Each service's CPU time and traffic per window, as workers are added."""

import argparse

from benchmarks.services import Feed, by_role, deployed
from benchmarks.timing import print_table

_PARTITIONS = 32
_WINDOWS = 2
_METRICS = ("process_cpu_seconds_total", "sent_bytes_total", "entries_computed_total")
_MODEL = {"loss": "gaussian", "solver": "dtd", "max_iters": 10, "tol": 0.0}
# On the test cluster, prompt answers take polling whose CPU time would hide the work's.
_CALM = {"fetch.wait.max.ms": 25, "session.timeout.ms": 4000}


def rows(counts: list[int], events: int, ids: tuple[int, int]):
    with deployed(_PARTITIONS, _MODEL, pipeline={"local_below": 0}, kafka=_CALM) as deployment:
        deployment.start_all()
        feed, workers = Feed(deployment, _PARTITIONS, ids), deployment.running["worker"]
        [aggregator] = deployment.running["aggregator"]
        for count in counts:
            while len(workers) < count:
                deployment.start("worker")
            deployment.wait(lambda: aggregator.metric("workers") == len(workers))
            # Lets the new workers load their kernels.
            feed.send(1, events, arrow=True)
            feed.wait()
            before = [by_role(deployment, metric) for metric in _METRICS]
            for _ in range(_WINDOWS):
                feed.send(1, events, arrow=True)
                feed.wait()
            cpu, sent, entries = (
                {
                    role: (now - then[role]) / _WINDOWS
                    for role, now in by_role(deployment, m).items()
                }
                for m, then in zip(_METRICS, before, strict=True)
            )
            yield (
                count,
                *(round(1e3 * cpu[role].max()) for role in ("partitioner", "aggregator", "worker")),
                *(
                    float(sent[role].sum() / 1e6)
                    for role in ("partitioner", "aggregator", "worker")
                ),
                float(cpu["worker"].max() / cpu["worker"].mean()),
                float(entries["worker"].max() / entries["worker"].mean()),
            )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3, 4, 8, 16])
    parser.add_argument("--window-events", type=int, default=2_000_000)
    parser.add_argument("--ids", type=int, nargs=2, default=(20_000, 5_000))
    options, _ = parser.parse_known_args(argv)
    print_table(
        f"Per window of {options.window_events:,} events; DTD, rank 16, 10 sweeps",
        [
            "Workers",
            "Partitioner CPU ms",
            "Aggregator CPU ms",
            "Busiest worker CPU ms",
            "Partitioner MB sent",
            "Aggregator MB sent",
            "Workers MB sent",
            "Busiest over even, CPU",
            "Busiest over even, entries",
        ],
        rows(options.workers, options.window_events, options.ids),
    )


if __name__ == "__main__":
    main()
