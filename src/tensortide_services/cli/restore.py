"""`tensortide restore`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortide.errors import InputError
from tensortide_services.cli.output import JsonOption, print_status

app = typer.Typer()


@app.command()
def restore(
    config: Annotated[Path, typer.Option(help="The configuration that is to serve the model.")],
    model: Annotated[Path, typer.Option(help="A model file from `export` or `fit`.")],
    no_overlap: Annotated[
        bool,
        typer.Option(
            "--no-overlap",
            help="The topics hold no event of the file that the model was fitted to, so leave "
            "none out, whatever its time.",
        ),
    ] = False,
    json: JsonOption = False,
) -> None:
    """Put a saved model into Redis, for the services to go on from. Never replaces a model."""
    from tensortide.client import Client
    from tensortide.config.root import load_config
    from tensortide.coverage import Coverage
    from tensortide.state.compatibility import check_compatible
    from tensortide.state.schema.coverage import COVERED_SPANS, NEWEST_EVENTS
    from tensortide.store.model_file import load_model
    from tensortide.store.redis_store import RedisStore

    served, state = load_config(config), load_model(model)
    check_compatible(served, state, model)
    if no_overlap:
        COVERED_SPANS.remove(state)
        NEWEST_EVENTS.remove(state)
    store = RedisStore(served.redis, served.name)
    # Look before claiming, which would shut out a running aggregator.
    if store.head() or store.claim():
        raise InputError(
            f"Redis at {served.redis.address} already holds a model named {served.name!r}. Restore "
            f"under another name, or stop the services and delete the keys {{{served.name}}}:*"
        )
    store.commit(state)
    if (last := Coverage(state).last_time) is not None:
        calendar = served.events.calendar()
        moment = f"step {last}" if calendar.counts_steps else calendar.local(last).isoformat(" ")
        typer.echo(
            f"The model has a file's events up to {moment}. "
            "The services will leave out those that the topics repeat, and dead-letter those of "
            "which they cannot tell. If the topics repeat none, restore with --no-overlap.",
            err=True,
        )
    print_status(Client(served.redis, served.name).status(), json)
