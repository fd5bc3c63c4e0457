import argparse
import random
import shutil
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from benchmarks.timing import print_table
from tests.faults.kinds import KINDS
from tests.faults.run import Run

# A run has to fit in what the test cluster keeps.
_FAULTS_PER_RUN = 2 * len(KINDS)


def main():
    parser = argparse.ArgumentParser(description="Break the pipeline, and check what it gives.")
    parser.add_argument("--faults", type=int, default=len(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", action="append", choices=KINDS, help="only these kinds")
    options = parser.parse_args()

    kinds, rng, plan = options.kind or list(KINDS), random.Random(options.seed), []
    while len(plan) < options.faults:
        plan += rng.sample(kinds, len(kinds))
    del plan[options.faults :]

    recoveries, totals = defaultdict(list), np.zeros(4, int)
    for number, first in enumerate(range(0, len(plan), _FAULTS_PER_RUN)):
        folder = Path(tempfile.mkdtemp(prefix="tensortide-faults-"))
        print(f"run {number}; if it fails, its logs stay in {folder}", flush=True)
        with Run(folder, options.seed + number) as run:
            run.begin()
            for kind in plan[first : first + _FAULTS_PER_RUN]:
                print(f"  {kind}: ", end="", flush=True)
                recoveries[kind].append(run.strike(kind))
                print(f"{recoveries[kind][-1]:.2f} s", flush=True)
            totals += run.check()
        shutil.rmtree(folder)

    print_table(
        "Seconds from the end of a fault's cause until the model is current",
        ["Fault", "Times", "Median", "Longest"],
        [
            (kind, len(times), round(statistics.median(times), 1), round(max(times), 1))
            for kind in kinds
            if (times := recoveries[kind])
        ],
    )
    applied, rejected, repeated, versions = totals
    print(
        f"\n{len(plan)} faults: {applied} events applied and {rejected} rejected, each once; "
        f"{repeated} dead letters written again; all {versions} versions read were right"
    )


main()
