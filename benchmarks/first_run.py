"""A first and a second run of commands after installing, by the wall clock."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import print_table, seconds

STATIONS = "start_terminal,end_terminal"
FOUR_MODES = f"{STATIONS},subscription_type,hour(start_date)"
FITS = {
    "Counts": [f"--modes={STATIONS}"],
    "Amounts": [f"--modes={STATIONS}", "--value=duration", "--missing=zero"],
    "Readings": [f"--modes={STATIONS}", "--value=duration", "--missing=unknown"],
    "Counts, three modes": [f"--modes={STATIONS},subscription_type"],
    "Counts, four modes": [f"--modes={FOUR_MODES}"],
    "Counts, rank 8": [f"--modes={STATIONS}", "--rank=8"],
    "Counts, rank 32": [f"--modes={STATIONS}", "--rank=32"],
    "Counts, four modes, rank 32": [f"--modes={FOUR_MODES}", "--rank=32"],
    "Amounts, rank 32": [f"--modes={STATIONS}", "--value=duration", "--missing=zero", "--rank=32"],
}


def rows(data: Path) -> Iterator[list[object]]:
    fit = ["fit", data / "bay-area-bikeshare-2014.csv.gz", "--time=start_date", "--window=1d"]
    commands = {name: [*fit, *options] for name, options in FITS.items()} | {"demo": ["demo"]}
    for name, arguments in commands.items():
        with TemporaryDirectory() as folder:
            run = partial(
                subprocess.run,
                [sys.executable, "-m", "tensortide_services", *arguments],
                cwd=folder,
                env=os.environ | {"NUMBA_CACHE_DIR": folder},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            first, second = seconds(run), seconds(run)
        yield [name, first, second, first / second]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_known_args(argv)[0].data.resolve()
    print_table("With an empty cache", ["Run", "First, s", "Second, s", "Ratio"], rows(data))


if __name__ == "__main__":
    main()
