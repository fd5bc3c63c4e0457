"""The result of one check."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    level: Literal["ok", "warning", "error"]
    """An error stops the services or can lose data."""
    subject: str
    text: str
