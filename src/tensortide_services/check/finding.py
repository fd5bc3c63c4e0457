"""The result of one check."""

from typing import Literal

import msgspec

Level = Literal["ok", "warning", "error"]
"""An error stops the services or can lose data."""


class Finding(msgspec.Struct, frozen=True):
    level: Level
    subject: str
    text: str
