"""`tensortide partitioner`."""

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
def partitioner(
    config: ServiceConfig,
    metrics_port: MetricsPort = 0,
    metrics_host: MetricsHost = LOOPBACK,
    skip_gap: Annotated[
        bool, typer.Option("--skip-gap", help="Go on although Kafka has lost unapplied events.")
    ] = False,
) -> None:
    """Run the service that reads events and closes windows."""
    from tensortide_services.partitioner.loop import run_partitioner

    run_service(
        "partitioner",
        partial(run_partitioner, skip_gap=skip_gap),
        config,
        metrics_host,
        metrics_port,
    )
