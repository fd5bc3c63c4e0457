"""The `tensortide` command, with a solve that takes long whenever the harness asks for one."""

import sys
import time
from pathlib import Path

from tensortide.stream import Stream
from tensortide_services.cli.app import main
from tensortide_services.worker.executor import Executor

SLOW_SECONDS = 3.5


def slowed(method):
    request = Path(sys.argv[3]).with_name(f"slow-{sys.argv[1]}")

    def wrapper(*arguments):
        try:
            request.unlink()
        except FileNotFoundError:
            return method(*arguments)
        time.sleep(SLOW_SECONDS)
        return method(*arguments)

    return wrapper


if __name__ == "__main__":
    Stream.apply, Executor.answer = slowed(Stream.apply), slowed(Executor.answer)
    main()
