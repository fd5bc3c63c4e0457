import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("seed", "kinds"),
    [
        (
            0,
            [
                "kill a partitioner",
                "a backfill",
                "wake a replaced aggregator, then kill one",
                "fill Redis",
                "erase an id, then roll Redis back",
                "restart Redis at an earlier version",
            ],
        ),
        (
            1,
            [
                "add or remove a worker",
                "strays",
                "move leaders",
                "replace the topic",
                "wake a replaced partitioner, then kill one",
                "all brokers down",
                "worker outlasts the poll interval",
            ],
        ),
    ],
)
def test_faults_lose_and_double_nothing(seed, kinds):
    command = [sys.executable, "-m", "tests.faults", f"--seed={seed}", f"--faults={len(kinds)}"]
    command += [f"--kind={kind}" for kind in kinds]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(kinds)} faults:" in result.stdout
