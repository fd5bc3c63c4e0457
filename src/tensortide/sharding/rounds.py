"""The coordinator's rounds with the shards of one window."""

import secrets
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np

from tensortide.errors import ShardLost
from tensortide.sharding.codec import convert, decode, encode, require
from tensortide.sharding.messages import AnyOrder, Forget, Reply, Request, SharedRows
from tensortide.sharding.transport import Transport


class Rounds:
    """Orders that need no answer wait, and go with the shard's next question."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._attempt = transport, 1 + secrets.randbits(62)
        self._numbers = count(1)
        self._previous: dict[int, int] = {}
        self._waiting: dict[int, list[AnyOrder]] = defaultdict(list)

    def new_number(self, owner: object, shards: Iterable[int]) -> int:
        """For a batch or a workspace, which the shards hold as long as `owner` lives."""
        number = next(self._numbers)
        weakref.finalize(owner, self._forget, number, list(shards))
        return number

    def tell(self, shard: int, order: AnyOrder) -> None:
        self._waiting[shard].append(order)

    def ask(
        self,
        questions: Mapping[int, AnyOrder],
        kind: Any,
        shared: dict[int, np.ndarray] | None = None,
        copy: bool = False,
    ) -> list[Any]:
        """The answers, of type `kind` and in the questions' order. `copy` makes them writable."""
        attempt, number, own = self._attempt, next(self._numbers), {}
        for shard, question in questions.items():
            orders = [*self._waiting.pop(shard, ()), question]
            own[shard] = encode(Request(attempt, number, self._previous.get(shard, 0), orders))
            self._previous[shard] = number
        rows = encode(SharedRows(attempt, number, shared)) if shared else b""
        replies, answers = self._transport.ask(rows, own), []
        for shard in questions:
            reply: Reply = decode(replies[shard], Reply, copy)
            require((reply.attempt, reply.number) == (attempt, number), "a reply to another round")
            if reply.is_lost:
                raise ShardLost(f"shard {shard} has missed a round")
            answers.append(convert(reply.answer, kind))
        return answers

    def _forget(self, number: int, shards: list[int]) -> None:
        for shard in shards:
            self.tell(shard, Forget(number))
