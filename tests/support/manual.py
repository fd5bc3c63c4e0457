"""Reads the manual's code blocks, and runs those that a page marks as examples.

A comment on the line before a block marks it. The examples of a page run in order, in one empty
folder and one Python namespace.

    <!-- file: NAME -->          The block is saved under that name.
    <!-- run -->                 `python` and `sh` must succeed. `pycon` and `console` must also
                                 print what they show. A `tensortide` line that ends in & runs in
                                 the background until the page ends.
    <!-- run: output varies -->  What is shown is not compared.
    <!-- run: until it holds --> A `console` block is repeated until it prints what it shows.

Shown output is compared word by word. Decimals may be off by 2%, and ... stands for any words.
"""

import doctest
import math
import re
import shlex
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

_BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_WORD = re.compile(r"\.\.\.|-?\d+\.\d*(?:e[-+]?\d+)?|\w+|[^\s─]")
_DECIMAL = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")
_PYTHON = shlex.quote(sys.executable)
_PROGRAMS = (
    f'python() {{ {_PYTHON} "$@"; }}; tensortide() {{ python -m tensortide_services "$@"; }}'
)


class Block(NamedTuple):
    mark: str
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall((DOCS / page).read_text())]


def shows(shown, printed):
    """Whether the output on a page stands for what was printed."""
    wanted, got = _WORD.findall(shown), _WORD.findall(printed)

    def same(one, other):
        if _DECIMAL.fullmatch(one) and _DECIMAL.fullmatch(other):
            return math.isclose(float(one), float(other), rel_tol=0.02)
        return one == other

    @cache
    def match_from(i, j):
        while i < len(wanted) and wanted[i] != "...":
            if j == len(got) or not same(wanted[i], got[j]):
                return False
            i, j = i + 1, j + 1
        if i == len(wanted):
            return j == len(got)
        return any(match_from(i + 1, rest) for rest in range(j, len(got) + 1))

    return match_from(0, 0)


class _Checker(doctest.OutputChecker):
    def __init__(self, compare):
        self.compare = compare

    def check_output(self, want, got, optionflags):
        return not self.compare or shows(want, got)


class ExampleRunner:
    """Runs blocks in the current folder.

    `launch` starts a command in the background, and `replacements` turn the addresses that the
    manual shows into those of the test's servers.
    """

    def __init__(self, launch=None, replacements=None):
        self.launch, self.replacements = launch, replacements or {}
        self.names = {}

    def run(self, block):
        text = block.text
        for shown, actual in self.replacements.items():
            text = text.replace(shown, actual)
        compare = block.mark != "run: output varies"
        seconds = 200 if block.mark == "run: until it holds" else 0
        match block.mark.split(": "), block.language:
            case ["file", name], _:
                Path(name).write_text(text)
            case ["run"], "python":
                exec(text, self.names)
            case ["run"], "sh":
                self._script(text)
            case ((["run"] | ["run", "output varies"]), "pycon"):
                self._doctest(text, compare)
            case ((["run"] | ["run", "output varies" | "until it holds"]), "console"):
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                    self._command(command, shown if compare else "...", seconds)
            case _:
                raise ValueError(f"a {block.language} block cannot be marked {block.mark!r}")

    def _script(self, text):
        for piece in re.split(r"^(tensortide .*&)$", text, flags=re.MULTILINE):
            if piece.endswith("&"):
                self.launch(*shlex.split(piece)[1:-1])
            elif piece.strip():
                self._command(piece, "...", 0)

    def _command(self, command, shown, seconds):
        deadline = time.monotonic() + seconds
        while True:
            script = ["bash", "-ec", f"{_PROGRAMS}\n{command}"]
            result = subprocess.run(script, capture_output=True, text=True)
            if result.returncode == 0 and shows(shown, result.stdout):
                return
            assert time.monotonic() < deadline, (
                f"$ {command}\n{result.stdout}{result.stderr}\nThe page shows:\n{shown}"
            )
            time.sleep(2)

    def _doctest(self, text, compare):
        test = doctest.DocTestParser().get_doctest(text, self.names, "example", None, 0)
        report = []
        runner = doctest.DocTestRunner(_Checker(compare), verbose=False)
        assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
        self.names = test.globs
