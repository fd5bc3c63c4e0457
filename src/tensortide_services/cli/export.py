"""`tensortide export`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortide_services.cli.output import JsonOption, check_writable, print_status

app = typer.Typer()


@app.command()
def export(
    config: Annotated[Path, typer.Option(help="The configuration of the served model.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    json: JsonOption = False,
) -> None:
    """Save one version of a served model to a file. The services may keep running."""
    from tensortide.client import Client
    from tensortide.store.model_file import save_model
    from tensortide_services.cli.opening import open_state

    check_writable(out, config)
    state = open_state(config, None)
    save_model(state, out)
    print_status(Client.from_state(state).status(), json)
