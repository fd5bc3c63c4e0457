"""A worker's part of one window."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tensortide.backends.interface import Backend
from tensortide.core.limits import MAX_IDS_PER_MODE
from tensortide.core.positions import distinct
from tensortide.ingest.events.ids import Ids
from tensortide.ingest.events.origins import first_sources
from tensortide.kernels.texts import stable_hashes
from tensortide.sharding import messages
from tensortide.sharding.calls import signature
from tensortide.sharding.codec import Encoded, all_below, convert, decode, encode, require
from tensortide.sharding.messages import Census, Reply, Request, SharedRows
from tensortide.sharding.packets import (
    Packet,
    join_packed_ids,
    join_sources,
    join_times,
    join_values,
    open_packets,
)
from tensortide.sharding.routing import bucket_counts
from tensortide.sharding.shard_passes import ShardPasses, answer_block
from tensortide.sharding.texts import as_texts, buffers_of
from tensortide.tensor.entries import Entries

_Held = TypeVar("_Held", Entries, ShardPasses)


class Shard:
    """Holds these packets' events, and what the coordinator's rounds have made of them."""

    def __init__(self, packets: Sequence[bytes], backend: Backend) -> None:
        self._encoded, self._backend = packets, backend
        self._ids: tuple[Ids, ...] = ()
        self._starts: list[tuple[int, int]] = []
        self._coords = np.empty((0, 0), np.int32)
        self._held: dict[int, Entries | ShardPasses] = {}
        self._attempt, self._number, self._reply = 0, 0, b""
        self.entries_computed = 0
        """The entries of all passes so far."""

    @cached_property
    def _packets(self) -> list[Packet]:
        return open_packets(self._encoded)

    def answer(self, shared: Encoded, own: Encoded) -> bytes:
        request: Request = decode(own, Request)
        attempt, number = request.attempt, request.number
        if (attempt, number) == (self._attempt, self._number):
            return self._reply
        if attempt != self._attempt and not request.previous:
            self._held.clear()
        elif (attempt, request.previous) != (self._attempt, self._number):
            return encode(Reply(attempt, number, is_lost=True))
        rows = decode(shared, SharedRows) if shared else SharedRows(attempt, number, {})
        require((rows.attempt, rows.number) == (attempt, number), "rows of another round")
        # A round that fails half way cannot be taken up again.
        self._attempt, answer = 0, None
        for order in request.orders:
            answer = self._carry_out(order, rows.rows)
        self._reply = encode(Reply(attempt, number, answer))
        self._attempt, self._number = attempt, number
        return self._reply

    def _carry_out(self, order: messages.AnyOrder, shared: dict[int, np.ndarray]) -> Any:
        match order:
            case messages.ListIds():
                return self._census()
            case messages.MergeEvents():
                return self._merge(order)
            case messages.FindSources():
                require(order.cells.shape[1:] == self._coords.shape[1:], "wrong cells")
                sources = join_sources(self._packets)
                return first_sources(self._coords, sources, order.cells)
            case messages.Load():
                self._held[order.batch] = _checked(order.entries)
            case messages.Call():
                return self._call(order)
            case messages.Revalue():
                entries, values = self._get(order.call.batch, Entries), self._call(order.call)
                require(order.dtype in ("float32", "float64"), "wrong dtype")
                values = values.astype(order.dtype, copy=False)
                self._held[order.batch] = entries._replace(values=values)
            case messages.Open():
                entries = self._get(order.batch, Entries)
                self._held[order.workspace] = ShardPasses(entries, order, self._backend)
            case messages.SetRows():
                self._get(order.workspace, ShardPasses).set_rows(order, shared)
            case messages.SetLeadingRows():
                self._get(order.workspace, ShardPasses).set_leading_rows(order)
            case messages.GetLeadingRows():
                return self._get(order.workspace, ShardPasses).leading_rows()
            case messages.RunPass():
                passes = self._get(order.workspace, ShardPasses)
                self.entries_computed += passes.nnz
                return passes.run(order)
            case messages.SolveBlock():
                return answer_block(order, shared)
            case messages.Forget():
                self._held.pop(order.number, None)
        return None

    def _get(self, number: int, kind: type[_Held]) -> _Held:
        held = self._held.get(number)
        require(isinstance(held, kind), "no such batch or workspace")
        assert isinstance(held, kind)
        return held

    def _census(self) -> Census | None:
        packets, events = self._packets, Counter[tuple[int, int]]()
        if not packets:
            return None
        for packet in packets:
            events[packet.start, packet.routing] += len(packet.values)
        self._ids, self._starts = join_packed_ids(packets), list(events)
        buffers = [buffers_of(ids.names) for ids in self._ids]
        coded = zip(buffers, self._ids, strict=True)
        return Census(
            [
                as_texts(np.diff(offsets), data[offsets[0] : offsets[-1]])
                for offsets, data in buffers
            ],
            [(*key, count) for key, count in events.items()],
            np.array([bucket_counts(stable_hashes(*texts), ids.codes) for texts, ids in coded]),
        )

    def _merge(self, order: messages.MergeEvents) -> int:
        sizes = [*(len(ids.names) for ids in self._ids), len(self._starts)]
        require(self._ids and [rows.size for rows in order.rows] == sizes, "rows of other ids")
        require(all(all_below(rows, MAX_IDS_PER_MODE) for rows in order.rows), "wrong rows")
        packets, (*id_rows, time_rows) = self._packets, order.rows
        values, times = join_values(packets), join_times(packets)
        require(times is not None or not order.merging.needs_times, "packets without times")
        coords = np.empty((len(values), len(sizes)), np.int32)
        for mode, (ids, rows) in enumerate(zip(self._ids, id_rows, strict=True)):
            coords[:, mode] = rows.take(ids.codes)
        steps = time_rows[[self._starts.index((p.start, p.routing)) for p in packets]]
        coords[:, -1] = np.repeat(steps, [len(packet.values) for packet in packets])
        entries, latest = order.merging.merge(coords, values, times)
        used = [len(rows) for rows in entries.rows]
        require(used == [len(distinct(rows)) for rows in order.rows], "an id has no event")
        self._ids, self._coords, self._held[order.batch] = (), coords, entries
        if latest:
            self._held[order.times] = latest
        return entries.nnz

    def _call(self, call: messages.Call) -> Any:
        function, kinds, _ = signature(*call.function)
        require(len(call.args) <= len(kinds), "too many arguments")
        return function(self._get(call.batch, Entries), *map(convert, call.args, kinds))


def _checked(entries: Entries) -> Entries:
    rows, cells, values = entries
    require(values.ndim == 1 and values.size and values.dtype.kind == "f", "wrong values")
    require(cells.dtype == np.uint32 and cells.shape == (len(values), len(rows)), "wrong cells")
    require(all(touched.ndim == 1 and touched.dtype == np.int64 for touched in rows), "wrong rows")
    require(all(map(all_below, cells.T, map(len, rows))), "a cell is out of range")
    return entries
