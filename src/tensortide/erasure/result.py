"""What an erasure reports."""

import msgspec


class Erasure(msgspec.Struct):
    """What `EventModel.erase` has done."""

    mode: str
    """The name of the mode."""
    erased: list[str]
    """The given ids that the model had."""
    unknown: list[str]
    """Those that it did not have."""
