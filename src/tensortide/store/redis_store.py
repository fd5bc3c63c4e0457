"""A model in Redis, as its one writer sees it."""

import secrets
from collections import deque
from contextlib import closing, suppress
from itertools import chain

import msgspec

from tensortide.config.connections import RedisConfig
from tensortide.errors import StoreError
from tensortide.state import State
from tensortide.state.migrations import FORMAT, migrated
from tensortide.store.commits import Commit, CommitPlanner
from tensortide.store.connection import Connection
from tensortide.store.layout import Head
from tensortide.store.mirror import EVERYTHING, Mirror, StoredCopy

# Work is counted in Redis calls from Lua, or their worth in bytes. This much takes about 2 ms.
_WORK_PER_STEP = 600
_BYTES_PER_CALL = 1024
_REQUEST_BYTES = 2**22
_NAMES_PER_DISCARD = 1000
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
        self._fold()
        if head and head.format < FORMAT:
            state = migrated(state, head.format)
            self.commit(state)
        return state if head else None

    def commit(self, state: State) -> None:
        """Write what has changed since the last commit, all of it or nothing.

        After StoreUnavailableError, call `flush` until it returns.
        """
        self._unsent.append(self._plan(state))
        try:
            self.flush()
        finally:
            if self._unsent:
                self._unsent[-1] = self._unsent[-1].copied()

    def prepare(self, state: State) -> None:
        """Copy what has changed, so that the state may move on while another thread flushes."""
        self._unsent.append(self._plan(state).copied())

    def flush(self) -> None:
        """Send the prepared commits. One whose reply was lost is not applied twice."""
        while self._unsent:
            commit = self._unsent[0]
            self._send(commit)
            self.version = commit.version
            self._unsent.popleft()

    def close(self) -> None:
        self.connection.close()

    def _plan(self, state: State) -> Commit:
        assert self._planner is not None, "claim the model before writing to it"
        return self._planner.plan(state)

    def _stored_head(self) -> Head | None:
        reply = self.connection.run("poll", 0, "")
        return Head.parse(reply[0]) if reply else None

    def _send(self, commit: Commit) -> None:
        """A small commit is one script. A larger one is staged, then published, and then folded
        into the tables, so that no step keeps readers waiting."""
        calls = len(commit.writes) + sum(map(len, commit.changes.values())) / 16
        if calls + commit.size / _BYTES_PER_CALL <= 2 * _WORK_PER_STEP:
            writes = chain(*commit.copied().writes.items())
            is_unfolded = self._publish(self.connection, commit, "", *writes)
        elif (head := self._stored_head()) and head.stamp == commit.stamp:
            is_unfolded = True
        else:
            is_unfolded = self._publish_staged(commit)
        if is_unfolded:
            self._fold()

    def _publish_staged(self, commit: Commit) -> bool:
        upload, names = secrets.token_hex(8), list(commit.writes)
        arguments = upload, msgspec.json.encode(commit.patches), *names
        try:
            self._stage(upload, commit)
            ids = sum(len(commit.writes[name]) for name in names if name.startswith("ids:"))
            if ids <= _REQUEST_BYTES:
                return self._publish(self.connection, commit, *arguments)
            timeout = 30 + ids / _LEAST_BYTES_PER_SECOND
            with closing(Connection(self._config, self.connection.name, timeout)) as patient:
                return self._publish(patient, commit, *arguments)
        except StoreError:
            with suppress(StoreError):
                for at in range(0, len(names), _NAMES_PER_DISCARD):
                    self.connection.run("discard", upload, *names[at : at + _NAMES_PER_DISCARD])
            raise

    def _stage(self, upload: str, commit: Commit) -> None:
        # If this process dies, Redis frees the upload by itself.
        seconds = _STAGED_SECONDS + int(commit.size / _LEAST_BYTES_PER_SECOND)
        prefix, size = f"{self.connection.prefix}staged:{upload}:", 0
        with self.connection.explained():
            pipeline = self.connection.redis.pipeline(transaction=False)
            for name, content in commit.writes.items():
                if not name.startswith("delete:"):
                    pipeline.execute_command("SETEX", prefix + name, seconds, bytes(content))
                if (size := size + len(content)) >= _REQUEST_BYTES:
                    pipeline.execute()
                    size = 0
            pipeline.execute()

    def _publish(self, connection: Connection, commit: Commit, *writes: object) -> bool:
        """Returns whether writes are left to fold."""
        header = self.writer, *commit[:5], *commit.log_entry()
        while (reply := connection.run("commit", *header, *writes)) < 0:
            self._fold()
        return bool(reply)

    def _fold(self) -> None:
        while self.connection.run("fold", _WORK_PER_STEP):
            pass
