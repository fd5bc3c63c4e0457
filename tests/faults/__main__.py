import argparse
import random
import shutil
import statistics
import tempfile
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from benchmarks.timing import print_table
from tests.faults.kinds import KINDS, NEED_THE_TEST_CLUSTER
from tests.faults.run import Run

# A run has to fit in what the test cluster keeps.
_FAULTS_PER_RUN = len(KINDS)


def run_faults(kinds, seed, servers):
    """Each fault's recovery time, and the run's totals."""
    folder = Path(tempfile.mkdtemp(prefix="tensortide-faults-"))
    print(f"seed {seed}: if it fails, its logs stay in {folder}", flush=True)
    recoveries = []
    try:
        with Run(folder, seed, servers) as run:
            run.begin()
            for kind in kinds:
                print(f"seed {seed}: {kind}", flush=True)
                recoveries.append(run.strike(kind))
            totals = run.check()
    except Exception:
        print(f"seed {seed} FAILED:", traceback.format_exc(), sep="\n", flush=True)
        raise
    print(f"seed {seed} passed: {_summary(len(kinds), *totals)}", flush=True)
    shutil.rmtree(folder)
    return recoveries, totals


def _plan(kinds, seed, faults):
    """It depends on the seed alone, so that one run can be repeated."""
    rng, plan = random.Random(seed), []
    while len(plan) < faults:
        plan += rng.sample(kinds, len(kinds))
    return plan[:faults]


def _summary(faults, applied, rejected, repeated, versions):
    return (
        f"{faults} faults: {applied} events applied and {rejected} rejected, each once; "
        f"{repeated} dead letters written again; all {versions} versions compared were right"
    )


def main():
    parser = argparse.ArgumentParser(description="Break the pipeline, and check what it gives.")
    parser.add_argument("--faults", type=int, default=2 * len(KINDS))
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each has the next")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only these kinds")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they mostly wait")
    parser.add_argument("--kafka", help="a real cluster's address, whose brokers are left alone")
    options = parser.parse_args()

    kinds = [k for k in options.kind or KINDS if not (options.kafka and k in NEED_THE_TEST_CLUSTER)]
    plans = [
        _plan(kinds, seed, min(left, _FAULTS_PER_RUN))
        for seed, left in enumerate(range(options.faults, 0, -_FAULTS_PER_RUN), options.seed)
    ]

    recoveries, totals, failures = defaultdict(list), np.zeros(4, int), []
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [
            pool.submit(run_faults, each, seed, options.kafka)
            for seed, each in enumerate(plans, options.seed)
        ]
        for seed, (each, run) in enumerate(zip(plans, runs, strict=True), options.seed):
            if run.exception():
                failures.append(seed)
                continue
            totals += run.result()[1]
            for kind, seconds in zip(each, run.result()[0], strict=True):
                recoveries[kind].append(seconds)

    print_table(
        "Seconds from the end of a fault's cause until the model is current",
        ["Fault", "Times", "Median", "Longest"],
        [
            (kind, len(times), round(statistics.median(times), 1), round(max(times), 1))
            for kind in kinds
            if (times := recoveries[kind])
        ],
    )
    if failures:
        raise SystemExit(f"the runs with seeds {failures} failed")
    print(f"\n{_summary(options.faults, *totals)}")


main()
