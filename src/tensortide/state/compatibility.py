"""Whether a configuration may go on from a stored model."""

from pathlib import Path

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.state.keys import HasMeta
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.model import FORMER_RANKS, SETTINGS

# The other settings only steer how later windows are read and learnt.
_FIXED_SETTINGS = ("rank", "loss", "missing", "solver", "dtype")
_FIXED_EVENTS = ("modes", "time", "window", "timezone", "value", "seen")


def with_stored_rank(config: Config, stored: HasMeta) -> Config:
    """If the model has been resized since it had the configuration's rank."""
    if config.settings.rank not in FORMER_RANKS.get(stored, []):
        return config
    return config.with_rank(SETTINGS.get(stored).rank)


def check_compatible(config: Config, stored: HasMeta, file: Path | None = None) -> None:
    """Raise an error that names each setting in which the stored model differs."""
    model = file or f"the stored model {config.name!r}"
    if not EVENTS.exists(stored):
        raise InputError(f"{model} was made from indices, so it has no ids or windows")
    differences = [
        f"{key} is {getattr(there, key)!r} there and {getattr(here, key)!r} here"
        for there, here, keys in (
            (SETTINGS.get(stored), with_stored_rank(config, stored).settings, _FIXED_SETTINGS),
            (EVENTS.get(stored), config.events, _FIXED_EVENTS),
        )
        for key in keys
        if getattr(there, key) != getattr(here, key)
    ]
    if differences:
        advice = "Change them back, or start a new model under another name"
        if file:
            advice = "Make the configuration match the file"
        if differences[0].startswith("rank "):
            advice += ". `tensortide resize` changes a model's rank"
        raise InputError(
            f"{model} was made with other settings: {'; '.join(differences)}. {advice}"
        )
