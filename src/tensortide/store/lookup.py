"""A few factor rows by id, in one round trip and without a copy of the model."""

from typing import NamedTuple

import numpy as np

from tensortide.state.factor import true_rows
from tensortide.state.schema.events import mode_names
from tensortide.state.schema.model import CARRIES, FACTOR
from tensortide.store.connection import Connection
from tensortide.store.layout import Head


class RowLookup(NamedTuple):
    head: Head
    unknown: list[str]
    rows: np.ndarray | None
    """None if an id is unknown, the model has no such mode of ids, or its format is earlier."""


def look_up(connection: Connection, mode: str | int, ids: list[str]) -> RowLookup:
    named = ("", mode) if isinstance(mode, int) else (mode, "")
    reply = connection.run("lookup", *named, *ids)
    if reply is None:
        raise connection.missing_model()
    head = Head.parse(reply[0])
    if len(reply) < 3:
        return RowLookup(head, [ids[position] for found in reply[1:] for position in found], None)
    number = mode if isinstance(mode, int) else mode_names(head).index(mode)
    table = head.catalog.tables[FACTOR.at(mode=number).name]
    carries_shape = head.catalog.arrays[CARRIES.at(mode=number).name]
    stored = np.frombuffer(reply[2], table.dtype).reshape(-1, table.columns)
    carries = np.zeros(carries_shape.shape)
    for generation, carry in reply[4:]:
        carries[generation].flat = np.frombuffer(carry)
    transform = np.frombuffer(reply[3]).reshape(carries.shape[1:])
    return RowLookup(head, [], true_rows(stored, carries, transform))
