"""Whether a configuration may go on from a stored model."""

from pathlib import Path
from typing import Any

import msgspec

from tensortide.config.root import Config
from tensortide.errors import InputError

# The other settings only steer how later windows are read and learnt.
_FIXED = {
    "settings": ("rank", "loss", "missing", "solver", "dtype"),
    "events": ("modes", "time", "window", "timezone", "value", "seen"),
}


def check_compatible(config: Config, meta: dict[str, Any], file: Path | None = None) -> None:
    """Raise an error that names each setting in which the stored model's `meta` differs."""
    model = file or f"the stored model {config.name!r}"
    if "events" not in meta:
        raise InputError(f"{model} was made from indices, so it has no ids or windows")
    wanted = msgspec.to_builtins({"settings": config.settings, "events": config.events})
    differences = [
        f"{key} is {meta[table][key]!r} there and {wanted[table][key]!r} here"
        for table, keys in _FIXED.items()
        for key in keys
        if meta[table][key] != wanted[table][key]
    ]
    if differences:
        advice = "Change them back, or start a new model under another name"
        if file:
            advice = "Make the configuration match the file"
        raise InputError(
            f"{model} was made with other settings: {'; '.join(differences)}. {advice}"
        )
