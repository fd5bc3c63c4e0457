"""A real Redis server on a free loopback port."""

import shutil
from pathlib import Path
from typing import Self

from tensortide.errors import TensortideError
from tensortide_services.dev.process import Process, free_port, wait_until


def find_redis_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


class RedisServer:
    """Runs from construction until `kill` or the end of a `with` block.

    `settings` are those of redis.conf, as in {"appendonly": "yes"}. Without them nothing is saved.
    With a "tls-port" it listens on that port too.
    """

    def __init__(self, folder: Path, settings: dict[str, object] | None = None) -> None:
        self.folder = folder
        self.port = free_port()
        self.settings = {"bind": "127.0.0.1", "port": self.port, "save": '""', **(settings or {})}
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def start(self) -> None:
        """Start on the same port and files as before, and wait until they are loaded."""
        program = find_redis_server()
        if program is None:
            raise TensortideError("neither redis-server nor valkey-server is on PATH")
        config, log = self.folder / "redis.conf", self.folder / "redis.log"
        config.write_text("".join(f"{key} {value}\n" for key, value in self.settings.items()))
        log.unlink(missing_ok=True)
        self.process = Process([program, config, "--dir", self.folder], log)
        wait_until(
            lambda: "Ready to accept connections" in self.process.output, running=[self.process]
        )

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        """Crash and come back with whatever had been saved."""
        self.kill()
        self.start()
