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
    json: JsonOption = False,
) -> None:
    """Put a saved model into Redis, for the services to go on from. Never replaces a model."""
    from tensortide.client import Client
    from tensortide.config.root import load_config
    from tensortide.state.compatibility import check_compatible
    from tensortide.store.model_file import load_model
    from tensortide.store.redis_store import RedisStore

    served, state = load_config(config), load_model(model)
    check_compatible(served, state, model)
    store = RedisStore(served.redis, served.name)
    # Look before claiming, which would shut out a running aggregator.
    if store.head() or store.claim():
        raise InputError(
            f"Redis at {served.redis.address} already holds a model named {served.name!r}. Restore "
            f"under another name, or stop the services and delete the keys {{{served.name}}}:*"
        )
    store.commit(state)
    print_status(Client(served.redis, served.name).status(), json)
