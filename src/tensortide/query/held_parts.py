"""Which parts a snapshot holds unasked: all that answers read, but for what grows with the users.

The names take the mode with the most ids for the users.
"""

from itertools import permutations
from typing import NamedTuple

from tensortide.anomalies import reading
from tensortide.query import view
from tensortide.state.keys import HasMeta
from tensortide.state.schema.events import EARLIER_SPELLINGS, EVENTS
from tensortide.state.schema.model import FACTOR, ORDER
from tensortide.state.schema.ranking import BLEND, CONTEXTS, side_keys
from tensortide.store.layout import Head


class HeldWhole(NamedTuple):
    """Up to these sizes the users and the histories are held too, as they then cost little."""

    users: int = 50_000
    entries: int = 500_000
    """In rows of the histories' logs, each of which has about one."""


def usual_parts(head: Head, limits: HeldWhole) -> tuple[str, ...]:
    users = _user_mode(head.catalog.ids, limits.users)
    pairs = list(permutations(_recorded(head), 2))
    parts = [part for part in view.PARTS if part not in ("ids:", FACTOR.part)]
    parts += [*reading.PARTS, BLEND.part]
    for mode in range(ORDER.get(head, 0)):
        if mode != users:
            parts += [FACTOR.at(mode=mode).part, *ranked_parts(head, mode)]
            parts += [CONTEXTS.at(ranked=a, other=b, mode=mode).part for a, b in pairs]
        elif EARLIER_SPELLINGS.exists(head):
            # Redis cannot find an id by today's spelling of it.
            parts.append(f"ids:{mode}")
    sides = [side_keys(*pair) for pair in pairs]
    if users is None and sum(head.catalog.held(keys.log) for keys in sides) <= limits.entries:
        parts += [keys.log.part for keys in sides]
    return tuple(parts)


def ranked_parts(model: HasMeta, mode: int) -> list[str]:
    """What ranking a mode reads of every one of its ids."""
    sides = [side_keys(*pair) for pair in permutations(_recorded(model), 2) if pair[0] == mode]
    tables = [key for keys in sides for key in (keys.vectors, keys.slots, keys.newcomers)]
    return [f"ids:{mode}", *(key.part for key in tables)]


def _user_mode(counts: list[int], few: int) -> int | None:
    """The first of those near the largest, so that two of one size do not take turns."""
    most = max(counts, default=0)
    return next((n for n, count in enumerate(counts) if count > max(few, most // 2)), None)


def _recorded(model: HasMeta) -> list[int]:
    events = EVENTS.get(model, None)
    return events.seen_modes if events else []
