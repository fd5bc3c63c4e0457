"""Changing the model that --config or --model names."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tensortide.config.root import load_config
from tensortide.errors import InputError, RolledBackError, SupersededError
from tensortide.state.compatibility import check_compatible
from tensortide.state.schema.model import SETTINGS
from tensortide.store.redis_store import RedisStore
from tensortide.store.requests import Outcome, Request, ask
from tensortide_services.runtime.lease import is_held

if TYPE_CHECKING:
    from tensortide.event_model import EventModel

_SECONDS_BEFORE_A_WORD = 10


@contextmanager
def saved_model(config: Path | None, model: Path | None) -> Iterator["EventModel"]:
    """The file is replaced once the block has succeeded."""
    from tensortide.event_model import EventModel

    if config or not model:
        raise InputError("give either --config, for a model in Redis, or --model, for a file")
    opened = EventModel.load(model)
    yield opened
    opened.save(model)


def change_served(config: Path, request: Request) -> Outcome:
    """Returns once it is committed: by the aggregator at work, or else by this process."""
    served, notices = load_config(config), [time.monotonic() + _SECONDS_BEFORE_A_WORD]
    with closing(RedisStore(served.redis, served.name)) as store:
        if (head := store.head()) is None:
            raise store.connection.missing_model()
        check_compatible(served.with_rank(SETTINGS.get(head).rank), head)

        def meanwhile() -> None:
            if not is_held(store.connection):
                from tensortide_services.aggregator.requests import handle_without_aggregator

                with suppress(RolledBackError, SupersededError):
                    handle_without_aggregator(served, store)
            elif notices and time.monotonic() > notices[0]:
                notices.clear()
                typer.echo("Waiting for the aggregator to finish a window or a replay.", err=True)

        return ask(store.connection, request, meanwhile)
