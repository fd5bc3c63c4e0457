"""Finding the user's fields among a file's columns."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from tensortide.errors import InputError


def candidates(field: str, names: Sequence[str]) -> list[int]:
    """The columns with that very name or, failing that, with it in another case or spacing."""
    exact = [n for n, name in enumerate(names) if name == field]
    return exact or [n for n, name in enumerate(names) if _key(name) == _key(field)]


def find_columns(fields: Sequence[str], names: Sequence[str], advice: str = "") -> dict[str, int]:
    places = {}
    for field in fields:
        found = candidates(field, names)
        if not found:
            shown = ", ".join(repr(name[:40]) for name in names[:40])
            raise InputError(f"there is no column {field!r}, only {shown}{advice}")
        if len(found) > 1:
            raise InputError(
                f"columns {found[0] + 1} and {found[1] + 1} are both called {field!r}; rename one"
            )
        places[field] = found[0]
    return places


@lru_cache(4096)
def _key(name: str) -> str:
    return re.sub(r"[\s_\-\u200b\ufeff]|^#", "", unicodedata.normalize("NFKC", name)).casefold()
