"""The checkpoint from which a service goes on with a stored model."""

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.state.compatibility import check_compatible
from tensortide.state.keys import HasMeta
from tensortide.state.schema.events import COUNTS, EVENTS
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.pipeline import CHECKPOINT, Checkpoint, Cursor

OFFSET_BITS = 48
"""An event's source is its offset, with the number of its cursor in the bits above these."""


def place_of(cursors: list[Cursor], source: int) -> tuple[str, int, int]:
    """The topic, partition and offset of an event."""
    number, offset = divmod(source, 2**OFFSET_BITS)
    cursor = cursors[number]
    return cursor.topic, cursor.partition, offset


def stored_checkpoint(model: HasMeta | None) -> Checkpoint:
    """A model that no service has written starts at the earliest events."""
    if model is None or not CHECKPOINT.exists(model):
        events = COUNTS.get(model).events if model else 0
        return Checkpoint(f"origin-{events}", is_inherited=events > 0)
    return CHECKPOINT.get(model)


def stored_commit(config: Config, model: HasMeta | None) -> str:
    """The commit from which a service with these settings would go on."""
    return stored_checkpoint(model if model and can_continue(config, model) else None).commit


def can_continue(config: Config, model: HasMeta) -> bool:
    """Raises if the model has other settings, unless it has learnt nothing and so may be replaced.

    That lets a field's name or the time format be mended, and the rejected events be read again.
    """
    try:
        check_compatible(config, model)
    except InputError:
        if BATCHES.get(model):
            raise
        return False
    return BATCHES.get(model) > 0 or EVENTS.get(model).time_format == config.events.time_format
