import numpy as np
import polars as pl
import pytest

from support.events import configure, decode
from tensortide.errors import BadMessage
from tensortide.kernels.texts import stable_hashes
from tensortide.sharding.routing import Routing, bucket_load, plan_routing
from tensortide.sharding.texts import buffers_of, coded_buffers

CONFIG = configure()


def plain_hash(text):
    code, mask = 0xCBF29CE484222325, 2**64 - 1
    for byte in text.encode():
        code = (code ^ byte) * 0x100000001B3 & mask
    code = (code + 0x9E3779B97F4A7C15) & mask
    code = (code ^ code >> 30) * 0xBF58476D1CE4E5B9 & mask
    code = (code ^ code >> 27) * 0x94D049BB133111EB & mask
    return code ^ code >> 31


def test_the_hash_depends_on_an_ids_bytes_alone():
    names = ["skipped", "", "7", "ü", "an id that is too long to lie within a string view"]
    for column in pl.Series(names)[1:], pl.concat([pl.Series([name]) for name in names[1:]]):
        assert stable_hashes(*buffers_of(column)).tolist() == list(map(plain_hash, names[1:]))


def skewed(seed, count=20_000):
    """The second mode has the most ids, and one of them has a third of the events."""
    rng = np.random.default_rng(seed)
    items = np.where(rng.random(count) < 1 / 3, 0, (3000 * rng.random(count) ** 2).astype(int))
    rows = zip(rng.integers(300, size=count).tolist(), items.tolist(), strict=True)
    return decode(CONFIG, [(user, item, 0) for user, item in rows])


def shards_of(routing, events):
    return routing.shards_of([coded_buffers(ids) for ids in events.ids])


@pytest.mark.parametrize("method", ["gtp", "mtp"])
def test_recent_counts_balance_the_next_window_and_a_heavy_slice_is_split(method):
    routing, events = plan_routing(8, method, bucket_load(skewed(0))), skewed(1)
    users, items = (ids.tolist() for ids in events.ids)
    frame = pl.DataFrame({"user": users, "item": items, "shard": shards_of(routing, events)})
    assert routing.leading == 1
    assert np.bincount(frame["shard"]).max() < 1.15 * len(events) / 8
    spread = pl.col("shard").n_unique()
    assert frame.group_by("user", "item").agg(spread)["shard"].max() == 1
    split = frame.group_by("item").agg(spread).filter(pl.col("shard") > 1)
    assert ("0", 8) in split.rows()
    assert len(split) < 10


@pytest.mark.parametrize("shards", [1, 3, 300, 5000])
def test_without_counts_the_buckets_are_even(shards):
    owners = np.frombuffer(plan_routing(shards, "mtp").owners, "<u2")
    assert np.ptp(np.bincount(owners, minlength=shards)) <= 1


def test_a_routing_that_names_a_missing_shard_is_refused():
    with pytest.raises(BadMessage, match="no shard"):
        Routing(0, 2, plan_routing(3, "mtp").owners)
