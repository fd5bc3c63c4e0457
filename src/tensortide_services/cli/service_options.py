"""What the three service commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from tensortide_services.runtime.metrics import ServiceName
    from tensortide_services.runtime.service import Session

ServiceConfig = Annotated[Path, typer.Option(help="The model's configuration.")]
MetricsPort = Annotated[
    int,
    typer.Option(min=0, max=65535, help="For /metrics, /livez and /readyz; 0 picks a free one."),
]
MetricsHost = Annotated[str, typer.Option(help="The address to serve them on.")]
LOOPBACK = "127.0.0.1"


def run_service(
    name: "ServiceName", session: "Session", config: Path, host: str, port: int
) -> NoReturn:
    from tensortide.config.root import load_config
    from tensortide_services.runtime.service import Service

    settings = load_config(config)
    if name != "worker":
        from tensortide.ingest.events.records import RecordReader

        RecordReader(settings)  # Refuses a wrong expression now, and not once the servers answer.
    raise typer.Exit(Service(name, settings).run(session, host, port))
