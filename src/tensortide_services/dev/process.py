"""Child processes that never outlive their parent."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from tensortide.errors import TensortideError

_Found = TypeVar("_Found")

Changes = Mapping[str, str | None]
"""To the environment. None removes a variable."""

# Waits for the end of a pipe that only the parent holds, then kills its own process group.
_GUARD = ["/bin/sh", "-c", "trap '' HUP; read _; kill -KILL 0"]
_POLL_SECONDS = 0.02


class Process:
    """A running command whose output is appended to `log`. Leaving a `with` block kills it.

    It has a process group of its own, so Ctrl-C reaches only the parent, which decides what to do.
    """

    _spawn: Callable[..., "subprocess.Popen[bytes]"] = subprocess.Popen

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Changes | None = None
    ) -> None:
        self.log = log
        variables = {**os.environ, **(env or {})}
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        with log.open("ab") as output:
            self._child = self._spawn(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={name: value for name, value in variables.items() if value is not None},
                process_group=self._guard.pid,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._child.poll()

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        return self._child.wait(timeout)

    def finish(self) -> None:
        """Wait for it to end by itself. Raises if it fails."""
        with self:
            if self._child.wait():
                self.require_running()

    def stop(self, timeout: float = 60) -> int:
        """Ask it to end, and return its exit code."""
        self._child.terminate()
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """End it and its children as a crash would. Harmless if it has already ended."""
        if self._guard.returncode is None:
            self._guard.communicate()
        self._child.wait()

    def require_running(self) -> None:
        if self.exit_code is not None:
            last_lines = "\n".join(self.output.splitlines()[-20:])
            raise TensortideError(f"{self.log.stem} exited with {self.exit_code}:\n{last_lines}")


def start_tensortide(
    *arguments: str | Path | int, log: Path, env: Changes | None = None
) -> Process:
    """Run a `tensortide` command, such as a service, on this interpreter."""
    command = [sys.executable, "-P", "-m", "tensortide_services", *map(str, arguments)]
    return Process(command, log, env)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(
    condition: Callable[[], _Found | None], timeout: float = 120, running: Sequence[Process] = ()
) -> _Found:
    """The first true result of `condition`. Fails at once if one of `running` exits."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        for process in running:
            process.require_running()
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout} s")
        time.sleep(_POLL_SECONDS)
    return found
