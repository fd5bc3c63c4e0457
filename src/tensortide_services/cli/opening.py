"""Opening the model that --config or --model names."""

from pathlib import Path

from tensortide.client import Client
from tensortide.config.root import load_config
from tensortide.errors import InputError
from tensortide.state import State
from tensortide.store.mirror import EVERYTHING
from tensortide.store.model_file import load_model
from tensortide.store.redis_store import RedisStore


def open_client(config: Path | None, model: Path | None) -> Client:
    if config and not model:
        served = load_config(config)
        return Client(served.redis, served.name)
    return Client.from_state(open_state(config, model))


def open_state(
    config: Path | None, model: Path | None, parts: tuple[str, ...] = EVERYTHING
) -> State:
    """One version of the model, with at least `parts`."""
    if model and not config:
        return load_model(model)
    if model or not config:
        raise InputError("give either --config, for a model in Redis, or --model, for a file")
    served = load_config(config)
    store = RedisStore(served.redis, served.name)
    state = store.load(parts)
    if state is None:
        raise store.connection.missing_model()
    return state
