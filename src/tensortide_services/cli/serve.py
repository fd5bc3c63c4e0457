"""`tensortide serve`."""

import logging
import os
from typing import Annotated

import typer

from tensortide.errors import InputError
from tensortide_services.cli.output import ConfigOption, ModelOption
from tensortide_services.cli.service_options import LOOPBACK, MetricsHost

app = typer.Typer()


@app.command()
def serve(
    config: ConfigOption = None,
    model: ModelOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs a token in TENSORTIDE_TOKEN.")
    ] = LOOPBACK,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Answer anybody who reaches that address.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Without a token, answer under this name. Repeatable."),
    ] = None,
    redis_wait: Annotated[
        float, typer.Option(min=0.001, help="Seconds for which a request waits for Redis.")
    ] = 0.5,
    metrics_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve /metrics, /livez and /readyz here too."),
    ] = None,
    metrics_host: MetricsHost = LOOPBACK,
) -> None:
    """Answer questions over HTTP, and show the report live."""
    from tensortide_services.server.access import TOKEN_VARIABLE, Access

    access = Access.for_address(host, os.environ.get(TOKEN_VARIABLE), no_token, allow_host or ())

    from tensortide.config.root import load_config
    from tensortide_services.runtime import health as probes
    from tensortide_services.runtime.logs import start_logging
    from tensortide_services.runtime.metrics import Metric, Metrics
    from tensortide_services.server.app import make_app
    from tensortide_services.server.listening import listen, run_app
    from tensortide_services.server.origins import FileOrigin, RedisOrigin
    from tensortide_services.server.refresher import Refresher

    origin: FileOrigin | RedisOrigin
    if config and not model:
        served = load_config(config)
        name, origin = served.name, RedisOrigin(served.redis, served.name, redis_wait)
        start_logging("server", served)
    elif model and not config:
        name, origin = model.stem, FileOrigin(model)
        logging.basicConfig(level=logging.INFO, format="%(message)s")
    else:
        raise InputError("give either --config, for a model in Redis, or --model, for a file")

    metrics, health = Metrics("server", name), probes.Health()
    metrics(Metric.READY).set_function(lambda: not health.why_not_ready())
    refresher, log = Refresher(origin, metrics, health), logging.getLogger(__name__)
    if model:
        # Unlike Redis, a file that cannot be read is not waited for.
        refresher.refresh()
    listener = listen(host, port)
    port = listener.getsockname()[1]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    log.info("serving on %s", address, extra={"fields": {"port": port}})
    if metrics_port is not None:
        metrics_port = probes.serve(health, metrics.registry, metrics_host, metrics_port)
        log.info("serving metrics on port %d", metrics_port)
    run_app(make_app(name, refresher, access, metrics, health), listener)
