"""A model in Redis, as its one writer sees it."""

import secrets
from collections import deque
from itertools import chain

from redis import Redis

from tensortide.config.connections import RedisConfig
from tensortide.state import State
from tensortide.state.migrations import FORMAT, migrated
from tensortide.store.commits import Commit, CommitPlanner, Write
from tensortide.store.connection import Connection
from tensortide.store.layout import Head
from tensortide.store.mirror import EVERYTHING, Mirror, StoredCopy

# A larger commit is uploaded in requests of this size before the script applies it.
_REQUEST_BYTES = 2**25
_STAGED_SECONDS = 300
_LEAST_BYTES_PER_SECOND = 1e6


class RedisStore:
    """Anybody may read; to write, `claim` the model first. Errors are `StoreError`s."""

    def __init__(self, config: RedisConfig, name: str) -> None:
        self.connection = Connection(config, name)
        self.version = 0
        """The version that this writer last loaded or committed."""
        self._config, self.writer = config, 0
        self._planner: CommitPlanner | None = None
        self._unsent: deque[Commit] = deque()
        self._unmigrated: Mirror | None = None

    def head(self) -> Head | None:
        """The latest version, its meta and its sizes, in one small round trip.

        A model of an earlier format has to be copied and followed for this, until it is migrated.
        """
        head = self._stored_head()
        if head is None or head.format == FORMAT:
            self._unmigrated = None
            return head
        self._unmigrated = self._unmigrated or Mirror(self.connection, ())
        return self._unmigrated.refresh()

    def load(self, parts: tuple[str, ...] = EVERYTHING) -> State | None:
        """One version of the model, or of its parts that start with one of `parts`."""
        mirror = Mirror(self.connection, parts)
        return mirror.state if mirror.refresh() else None

    def claim(self) -> State | None:
        """Shut out every earlier writer, and load the state to go on from.

        A model of an earlier format is migrated, in one commit of the parts that this changes.
        """
        self._planner = self._unmigrated = None
        self._unsent.clear()
        self.writer = self.connection.run("claim")
        stored = StoredCopy(self.connection)
        head, state = stored.refresh(), stored.state
        self.version = head.version if head else 0
        self._planner = CommitPlanner(head, state)
        if head and head.format < FORMAT:
            state = migrated(state, head.format)
            self.commit(state)
        return state if head else None

    def commit(self, state: State) -> None:
        """Write what has changed since the last commit, all of it or nothing.

        After StoreUnavailableError, call `flush` until it returns.
        """
        self.prepare(state)
        self.flush()

    def prepare(self, state: State) -> None:
        """Copy what has changed, so that the state may move on while another thread flushes."""
        assert self._planner is not None, "claim the model before writing to it"
        self._unsent.append(self._planner.plan(state))

    def flush(self) -> None:
        """Send the prepared commits. One whose reply was lost is not applied twice."""
        while self._unsent:
            commit = self._unsent[0]
            self._send(commit)
            self.version = commit.version
            self._unsent.popleft()

    def close(self) -> None:
        self.connection.close()

    def _stored_head(self) -> Head | None:
        reply = self.connection.run("poll", 0, "")
        return Head.parse(reply[0]) if reply else None

    def _send(self, commit: Commit) -> None:
        staged = f"{self.connection.prefix}staged:{secrets.token_hex(8)}"
        header = self.writer, *commit[:5], *commit.log_entry(), staged
        if commit.size <= _REQUEST_BYTES:
            self.connection.run("commit", *header, 0, *chain(*commit.writes))
        elif (head := self._stored_head()) is None or head.stamp != commit.stamp:
            timeout = 30 + commit.size / _LEAST_BYTES_PER_SECOND
            uploader = Connection(self._config, self.connection.name, timeout)
            with uploader.explained(), uploader.redis as redis:
                try:
                    _stage(redis, staged, commit.writes)
                    uploader.run("commit", *header, 4 * len(commit.writes))
                finally:
                    redis.delete(staged)


def _stage(redis: Redis, key: str, writes: list[Write]) -> None:
    pipeline, size = redis.pipeline(transaction=False), 0
    for write in writes:
        pipeline.rpush(key, *write)
        size += len(write.content)
        if size >= _REQUEST_BYTES or write is writes[-1]:
            # If this process dies, Redis frees the upload by itself.
            pipeline.expire(key, _STAGED_SECONDS)
            pipeline.execute()
            size = 0
