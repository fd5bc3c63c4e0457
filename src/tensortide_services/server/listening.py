"""Running an application under uvicorn."""

import gc
import signal
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from tensortide.errors import TensortideError

_BACKLOG = 2048
# Longer than that of common load balancers, which would otherwise reuse a closing connection.
_KEEP_ALIVE_SECONDS = 75
_SECONDS_TO_STOP = 10
_SECONDS_BETWEEN_THREADS = 0.001


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise TensortideError(f"cannot serve on {host}:{port}: {error.strerror}") from None


def make_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
    )
    return uvicorn.Server(config)


def run_app(app: ASGIApp, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT, after which the requests under way are finished."""
    # A request would otherwise wait 5 ms for another thread at each step.
    sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)
    gc.freeze()
    gc.set_threshold(20_000)
    for number in (signal.SIGTERM, signal.SIGINT):
        # uvicorn raises the signal again once it has stopped.
        signal.signal(number, lambda *_: sys.exit(0))
    make_server(app).run([listener])
