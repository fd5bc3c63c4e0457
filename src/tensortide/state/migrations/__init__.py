"""Bringing a stored state of an earlier format up to date.

A step changes a whole state in place. It spells out the names and layouts that it reads, since the
schema describes only the current format.
"""

from collections.abc import Callable

from tensortide.state.state import State

FORMAT = 1

_STEPS_FROM: dict[int, list[Callable[[State], None]]] = {}


def migrate(state: State, stored_format: int) -> None:
    for version in range(stored_format, FORMAT):
        for step in _STEPS_FROM[version]:
            step(state)
