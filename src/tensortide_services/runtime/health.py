"""Whether a service is alive and ready, and the HTTP server that says so."""

import logging
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler

from tensortide.errors import TensortideError

log = logging.getLogger(__name__)

# Far above the longest stretch between turns of a loop, which is compiling the kernels.
_HUNG_SECONDS = 600


class Health:
    """Alive while its loop turns, even if only to wait. Ready when it waits for nothing."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_turn = clock()
        self._awaited: set[str] = set()
        self.started = False

    def note_turn(self) -> None:
        self._last_turn = self._clock()

    def stand_by(self) -> None:
        self._awaited.clear()
        self.started = True

    def wait_for(self, dependency: str, detail: str) -> None:
        if dependency not in self._awaited:
            self._awaited.add(dependency)
            fields = {"waiting_for": dependency}
            log.warning("waiting for %s: %s", dependency, detail, extra={"fields": fields})

    def found(self, dependency: str) -> None:
        if dependency in self._awaited:
            self._awaited.discard(dependency)
            log.info("no longer waiting for %s", dependency)

    def why_not_alive(self) -> str | None:
        stuck = self._clock() - self._last_turn
        return f"stuck for {stuck:.0f} s" if stuck > _HUNG_SECONDS else None

    def why_not_ready(self) -> str | None:
        if awaited := sorted(self._awaited):
            return f"waiting for {' and '.join(awaited)}"
        return self.why_not_alive() if self.started else "starting"


def serve(health: Health, metrics: CollectorRegistry, host: str, port: int) -> int:
    """Answer /metrics, /livez and /readyz from a thread. Returns the port."""
    probes = {"/livez": health.why_not_alive, "/readyz": health.why_not_ready}

    class Handler(MetricsHandler):
        registry = metrics

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path not in probes:
                self._answer(HTTPStatus.NOT_FOUND, "try /metrics, /livez or /readyz")
            elif fault := probes[path]():
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, fault)
            else:
                self._answer(HTTPStatus.OK, "ok")

        def _answer(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise TensortideError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
