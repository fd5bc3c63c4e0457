"""Runs every benchmark in turn, each in a process of its own, with the same arguments."""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if "\ndef main(" in path.read_text()
)

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--data", required=True, help="the folder of real data sets")
parser.add_argument("--alto", help="the path of ALTO's cpd64")
parser.add_argument("--splatt", help="the path of splatt")
parser.add_argument("--midas", help="the path of MIDAS's Demo")
parser.add_argument("--anograph", help="the path of AnoGraph's main")
parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
names = parser.parse_known_args()[0].only

failed = []
for name in names:
    print(f"\n## {name}", flush=True)
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]):
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
