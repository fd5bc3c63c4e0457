"""`tensortide worker`."""

from functools import partial
from typing import Annotated

import typer

from tensortide_services.cli.service_options import (
    LOOPBACK,
    MetricsHost,
    MetricsPort,
    ServiceConfig,
    run_service,
)

app = typer.Typer()


@app.command()
def worker(
    config: ServiceConfig,
    metrics_port: MetricsPort = 0,
    metrics_host: MetricsHost = LOOPBACK,
    device: Annotated[str, typer.Option(help="Where to compute: cpu or cuda.")] = "cpu",
) -> None:
    """Run a service that computes partials. Any number may share the work."""
    from tensortide.backends.devices import make_backend
    from tensortide_services.worker.loop import run_worker

    session = partial(run_worker, backend=make_backend(device))
    run_service("worker", session, config, metrics_host, metrics_port)
