"""`tensortide erase`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortide_services.cli.output import JsonOption, print_fields, print_json

app = typer.Typer()


@app.command()
def erase(
    mode: Annotated[str, typer.Argument(help="The mode that the ids belong to.")],
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The ids to remove.")],
    config: Annotated[
        Path | None, typer.Option(help="Erase from the model that this configuration serves.")
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Erase from this file, in place.")] = None,
    json: JsonOption = False,
) -> None:
    """Remove ids from a model, with all that it keeps of them. The services may keep running."""
    from tensortide.config.root import load_config
    from tensortide.erasure.result import Erasure
    from tensortide.errors import InputError
    from tensortide.store.requests import EraseRequest
    from tensortide_services.cli.changing import change_served, saved_model

    try:
        "".join([mode, *ids]).encode()
    except UnicodeEncodeError:
        raise InputError("an argument is not UTF-8, so it can be no mode or id") from None
    if config and not model:
        result = Erasure(mode, [], [])
        outcome = change_served(config, EraseRequest(mode, ids))
        if outcome.is_unlogged:
            typer.echo(
                "Kafka could not be told of this erasure. Until an aggregator has started, a Redis "
                "that goes back to an earlier version would undo it.",
                err=True,
            )
        for name, is_found in zip(ids, outcome.found, strict=True):
            (result.erased if is_found else result.unknown).append(name)
        if set(map(str, load_config(config).anomalies.mute.get(mode, []))) & set(ids):
            typer.echo(
                f"{config} mutes an erased id. Take it out, or the aggregator will store that list "
                "again when it next starts.",
                err=True,
            )
    else:
        with saved_model(config, model) as saved:
            result = saved.erase(mode, ids)
    if json:
        return print_json(result)
    print_fields({"erased": len(result.erased), "not in the model": result.unknown or 0})
