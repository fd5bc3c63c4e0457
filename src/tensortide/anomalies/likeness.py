"""Whether two alerts have the same causes, and so belong to one incident."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tensortide.anomalies.layout import Kind


class Likeness(NamedTuple):
    kind: Kind
    ids: set[tuple[Hashable, Hashable]]
    """By mode. There are none for a change in the total of which they are little."""

    def matches(self, other: "Likeness") -> bool:
        return bool(self.ids & other.ids) if self.ids and other.ids else self.kind == other.kind


def likeness(
    kind: Kind, change: float, ids: Iterable[tuple[Hashable, Hashable, float]]
) -> Likeness:
    """`change` is the window's observed amount less the expected one. Each of the `ids` is a mode,
    an id and its own change."""
    named, explained = set(), defaultdict[Hashable, float](float)
    for mode, name, own in ids:
        named.add((mode, name))
        explained[mode] += own
    is_widespread = 2 * max(map(abs, explained.values()), default=0) < abs(change)
    return Likeness(kind, set() if kind in ("surge", "drop") and is_widespread else named)
