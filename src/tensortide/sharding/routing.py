"""Which shard an event goes to. That depends on its ids alone, so a cell's duplicates meet."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from tensortide.core.positions import distinct
from tensortide.ingest.events.batch import Events
from tensortide.kernels.balancing import gtp, mtp
from tensortide.kernels.texts import stable_hashes
from tensortide.sharding.codec import require
from tensortide.sharding.texts import coded_buffers
from tensortide.tensor.partitioning import Method

BUCKETS = 4096
_SPLIT = 2**16 - 1
# A bucket is split if it has more than this part of a shard's share. GTP cannot make up for one.
_HEAVY = {"gtp": 1 / 8, "mtp": 1 / 2}
_ODD = np.uint64(0x9E3779B97F4A7C15)

CodedTexts = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One mode's ids, as `coded_buffers` gives them."""


class BucketLoad(NamedTuple):
    ids: list[int]
    """For each mode but time, how many distinct ids some events have."""
    events: np.ndarray
    """How many of the events fall in each bucket, (modes, BUCKETS)."""


class Routing(msgspec.Struct, frozen=True):
    leading: int
    """The mode whose id picks the bucket."""
    shards: int
    owners: bytes
    """Each bucket's shard as uint16. The largest marks one whose cells go to all shards."""

    def __post_init__(self) -> None:
        require(self.leading >= 0 and 0 < self.shards < _SPLIT, "wrong routing")
        require(len(self.owners) == 2 * BUCKETS, "wrong number of buckets")
        owners = np.frombuffer(self.owners, "<u2")
        require(((owners < self.shards) | (owners == _SPLIT)).all(), "a bucket has no shard")

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.owners, self.shards << 8 | self.leading)

    def shards_of(self, ids: Sequence[CodedTexts]) -> np.ndarray:
        """Each event's shard, as uint16."""
        offsets, data, codes = ids[self.leading]
        owners = np.frombuffer(self.owners, "<u2")
        shards = owners.take(_buckets(stable_hashes(offsets, data))).take(codes)
        split = np.flatnonzero(shards == _SPLIT)
        if len(split):
            cells = np.zeros(len(split), np.uint64)
            for offsets, data, codes in ids:
                cells = (cells ^ stable_hashes(offsets, data).take(codes.take(split))) * _ODD
            shards[split] = (cells >> 32) % self.shards
        return shards


def plan_routing(shards: int, method: Method, load: BucketLoad | None = None) -> Routing:
    """The mode with the most ids leads, and its buckets are shared out by their recent events."""
    leading = 0 if load is None else int(np.argmax(load.ids))
    # Buckets that were empty are spread evenly too.
    counts = np.ones(BUCKETS, np.int64) + (0 if load is None else 16 * load.events[leading])
    is_whole = (counts <= _HEAVY[method] * counts.sum() / shards) | (counts == counts.min())
    owners = np.full(BUCKETS, _SPLIT if shards > 1 else 0, "<u2")
    owners[is_whole] = (gtp if method == "gtp" else mtp)(counts[is_whole], shards)
    return Routing(leading, shards, owners.tobytes())


def bucket_load(events: Events) -> BucketLoad:
    ids, counts = [], []
    for offsets, data, codes in map(coded_buffers, events.ids):
        hashes = stable_hashes(offsets, data)
        ids.append(len(distinct((hashes.take(codes) >> 1).view(np.int64))))
        counts.append(bucket_counts(hashes, codes))
    return BucketLoad(ids, np.array(counts))


def bucket_counts(hashes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    events = np.bincount(codes, minlength=len(hashes))
    return np.bincount(_buckets(hashes), events, BUCKETS).astype(np.int64)


def _buckets(hashes: np.ndarray) -> np.ndarray:
    return hashes.view(np.int64) & (BUCKETS - 1)
