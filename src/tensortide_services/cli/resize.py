"""`tensortide resize`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortide_services.cli.output import JsonOption, print_status

app = typer.Typer()


@app.command()
def resize(
    rank: Annotated[int, typer.Option(help="The new number of components.")],
    config: Annotated[
        Path | None, typer.Option(help="Resize the model that this configuration serves.")
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Resize this file, in place.")] = None,
    json: JsonOption = False,
) -> None:
    """Change a model's rank, keeping what was learnt. The services may keep running."""
    from tensortide.core.settings import parse_settings
    from tensortide.store.requests import ResizeRequest
    from tensortide_services.cli.changing import change_served, saved_model
    from tensortide_services.cli.opening import open_client

    parse_settings({"rank": rank})
    if config and not model:
        change_served(config, ResizeRequest(rank))
        return print_status(open_client(config, None).status(), json)
    with saved_model(config, model) as saved:
        saved.resize(rank)
    print_status(saved.status(), json)
