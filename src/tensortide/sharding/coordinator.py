"""Making a window of the events that the shards hold."""

from collections import Counter

import numpy as np

from tensortide.core.positions import distinct
from tensortide.errors import InputError, ShardLost
from tensortide.ingest.events.ids import Ids, hashed_ids
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.sharding.batch import ShardedBatch
from tensortide.sharding.codec import require
from tensortide.sharding.messages import Census, FindSources, ListIds, MergeEvents
from tensortide.sharding.placement import Placement
from tensortide.sharding.rounds import Rounds
from tensortide.sharding.routing import BUCKETS, BucketLoad
from tensortide.sharding.texts import join_texts
from tensortide.sharding.transport import Transport


def index_shards(indexer: Indexer, transport: Transport, shards: int) -> tuple[Window, BucketLoad]:
    """As `Indexer.index`, for the events on shards 0 to `shards` - 1. The entries stay there.

    Also returns what the next routing is planned from.
    """
    rounds = Rounds(transport)
    answers = rounds.ask(dict.fromkeys(range(shards), ListIds()), Census | None)
    censuses: dict[int, Census] = {n: census for n, census in enumerate(answers) if census}
    if not censuses:
        raise InputError("the shards hold no events")
    events, modes = _events_by_start(censuses), indexer.id_modes
    for census in censuses.values():
        require(
            len(census.ids) == modes and census.buckets.shape == (modes, BUCKETS), "wrong modes"
        )
    starts = sorted(events)
    ids = [_joined_ids(censuses, mode) for mode in range(modes)]
    numbering = indexer.number(ids, starts, [events[start] for start in starts])

    rows: dict[int, list[np.ndarray]] = {shard: [] for shard in censuses}
    for mode, joined in enumerate(numbering.id_rows):
        bounds = np.cumsum([len(census.ids[mode].lengths) for census in censuses.values()])
        for own, part in zip(rows.values(), np.split(joined, bounds[:-1]), strict=True):
            own.append(part)
    for own, census in zip(rows.values(), censuses.values(), strict=True):
        own.append(numbering.time_rows[[starts.index(start) for start, _, _ in census.starts]])
    placement = Placement({shard: list(map(distinct, own)) for shard, own in rows.items()})

    merging = indexer.merging
    entries, times = (ShardedBatch(rounds, placement, 0, t) for t in (merging.dtype, np.float64))
    orders = {n: MergeEvents(entries.number, times.number, own, merging) for n, own in rows.items()}
    entries.nnz = times.nnz = sum(rounds.ask(orders, int))
    load = BucketLoad(
        [len(touched) for touched in entries.rows[:-1]],
        np.sum([census.buckets for census in censuses.values()], axis=0),
    )

    def sources_of(cells: np.ndarray) -> np.ndarray:
        return np.min(rounds.ask(dict.fromkeys(censuses, FindSources(cells)), np.ndarray), axis=0)

    return numbering.window(entries, times if merging.rule == "latest" else None, sources_of), load


def _events_by_start(censuses: dict[int, Census]) -> Counter[int]:
    events, routings = Counter[int](), dict[int, int]()
    for census in censuses.values():
        for start, routing, count in census.starts:
            if routings.setdefault(start, routing) != routing:
                raise ShardLost("one window's events were sent by different routings")
            events[start] += count
    return events


def _joined_ids(censuses: dict[int, Census], mode: int) -> Ids:
    return hashed_ids(join_texts([census.ids[mode] for census in censuses.values()]))
