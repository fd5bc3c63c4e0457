"""How rounds reach the shards."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tensortide.sharding.codec import Encoded
from tensortide.sharding.shard import Shard


class Transport(Protocol):
    def ask(self, shared: bytes, own: Mapping[int, bytes]) -> Mapping[int, Encoded]:
        """The `Shard.answer` of each shard in `own`. `shared` is for all of them, and may be empty.

        A shard may be asked a round again, until it has had the next.
        """


class LocalTransport:
    """To shards in this process."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards

    def ask(self, shared: bytes, own: Mapping[int, bytes]) -> Mapping[int, bytes]:
        return {number: self.shards[number].answer(shared, own[number]) for number in own}
