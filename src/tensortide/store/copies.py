"""Deciding which of several equal events in the topics are the copies of a file's."""

from collections.abc import Container
from itertools import chain, islice

from tensortide.store.connection import Connection

_EVENTS_PER_REQUEST = 2000


def find_copies(
    connection: Connection, fingerprints: list[int], counts: list[int], places: list[str]
) -> list[bool]:
    """If the file had an event `count` times, the first so many places asked about are copies.

    Redis has each decision before any commit that rests on it, so no roll-back parts the two.
    """
    events = zip(fingerprints, counts, places, strict=True)
    answers: list[bool] = []
    while request := list(islice(events, _EVENTS_PER_REQUEST)):
        answers += map(bool, connection.run("copies", *chain(*request)))
    return answers


def prune_copies(connection: Connection, listed: Container[int]) -> None:
    """Delete the decisions on all fingerprints but these."""
    key = f"{connection.prefix}copies"
    with connection.explained():
        fields = (field for field, _ in connection.redis.hscan_iter(key, count=_EVENTS_PER_REQUEST))
        unlisted = (field for field in fields if int(field.partition(b"@")[0]) not in listed)
        while request := list(islice(unlisted, _EVENTS_PER_REQUEST)):
            connection.redis.hdel(key, *request)
