"""`tensortide aggregator`."""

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
def aggregator(
    config: ServiceConfig, metrics_port: MetricsPort = 0, metrics_host: MetricsHost = LOOPBACK
) -> None:
    """Run the service that closes and learns each window, and commits the model to Redis."""
    from tensortide_services.aggregator.loop import run_aggregator

    run_service("aggregator", run_aggregator, config, metrics_host, metrics_port)
