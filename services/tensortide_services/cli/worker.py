"""`tensortide worker`."""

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
    config: ServiceConfig, metrics_port: MetricsPort = 0, metrics_host: MetricsHost = LOOPBACK
) -> None:
    """Run a service that computes partials. Any number may share the work."""
    from tensortide_services.worker.loop import run_worker

    run_service("worker", run_worker, config, metrics_host, metrics_port)
