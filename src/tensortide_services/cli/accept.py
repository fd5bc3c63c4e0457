"""`tensortide accept`: a change that alerts now is the new usual."""

import typer

from tensortide.errors import InputError
from tensortide_services.cli.output import ConfigOption, JsonOption, ModelOption, print_json

app = typer.Typer()


@app.command()
def accept(
    config: ConfigOption = None, model: ModelOption = None, json: JsonOption = False
) -> None:
    """Take the changes that alert now as usual, from the next window on."""
    from tensortide.anomalies.acceptance import accept_changes
    from tensortide.anomalies.incidents import find_incidents
    from tensortide.anomalies.reading import PARTS
    from tensortide.state.schema.anomalies import COURSE
    from tensortide.store.model_file import save_model
    from tensortide.store.requests import AcceptRequest
    from tensortide_services.cli.changing import change_served
    from tensortide_services.cli.opening import open_state

    state = open_state(config, model, ("ids:", *PARTS))
    if not COURSE.exists(state):
        raise InputError("this model has no window yet that a change could be accepted in")
    if config:
        change_served(config, AcceptRequest(COURSE.get(state).newest))
    elif model:
        accept_changes(state)
        save_model(state, model)
    found = [i for i in find_incidents(state, only_open=True) if i.kind != "empty"]
    if json:
        return print_json(found)
    typer.echo(f"Open incidents accepted from the next window on: {len(found)}")
