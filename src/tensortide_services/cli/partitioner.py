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
    """Run a service that reads and decodes events. Any number may share the topics."""
    from tensortide_services.partitioner.loop import GapPermit, run_partitioner

    run_service(
        "partitioner",
        partial(run_partitioner, permit=GapPermit(skip_gap)),
        config,
        metrics_host,
        metrics_port,
    )
