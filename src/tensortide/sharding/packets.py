"""The form in which decoded events travel, each once, from a partitioner to their shard."""

from collections.abc import Sequence

import msgspec
import numpy as np

from tensortide.config.root import Config
from tensortide.ingest.events.batch import Events
from tensortide.ingest.events.ids import Ids, encode_ids
from tensortide.ingest.events.merging import Merging
from tensortide.kernels.texts import take_texts
from tensortide.sharding.codec import Encoded, all_below, decode, encode, require
from tensortide.sharding.routing import Routing
from tensortide.sharding.texts import Texts, as_texts, coded_buffers, join_texts, narrowed


class PackedIds(msgspec.Struct, array_like=True):
    names: Texts
    codes: np.ndarray | None
    """None if each event has the next name."""


class Steps(msgspec.Struct, array_like=True):
    """Integers that mostly rise by little: differences of a byte, and the few that are not."""

    small: np.ndarray
    places: np.ndarray
    large: np.ndarray

    def numbers(self) -> np.ndarray:
        steps = self.small.astype(np.int64)
        steps[self.places] = self.large
        return steps.cumsum(out=steps)


class Packet(msgspec.Struct, array_like=True):
    """Events of one window."""

    start: int
    routing: int
    """The checksum of the routing that chose them, or 0 if there was one shard."""
    ids: list[PackedIds]
    values: np.ndarray
    times: np.ndarray | None
    """None unless they decide how duplicates are merged."""
    sources: Steps

    def __post_init__(self) -> None:
        shape, sources = self.values.shape, self.sources
        require(len(shape) == 1 and shape[0] and self.ids, "no events")
        require(self.values.dtype.char == "B" or np.isfinite(self.values).all(), "wrong values")
        for ids in self.ids:
            names = ids.names.lengths
            require((names if ids.codes is None else ids.codes).shape == shape, "wrong ids")
            require(ids.codes is None or all_below(ids.codes, len(names)), "wrong codes")
        require(self.times is None or self.times.shape == shape, "wrong times")
        require(
            sources.small.shape == shape and all_below(sources.places, shape[0]), "wrong sources"
        )
        require(sources.large.shape == sources.places.shape, "wrong sources")


def pack(events: Events, routing: Routing | None, config: Config) -> dict[int, bytes]:
    """One or more events of one window, as a packet for each shard that gets any."""
    ids, checksum = [coded_buffers(ids) for ids in events.ids], 0
    groups = [np.arange(len(events))]
    if routing and routing.shards > 1:
        shards, checksum = narrowed(routing.shards_of(ids), routing.shards), routing.checksum
        order = shards.argsort(kind="stable")
        groups = np.split(order, np.bincount(shards).cumsum()[:-1])
    scratch = np.zeros(max(len(offsets) for offsets, _, _ in ids), np.uint32)
    values, with_times = _narrowest(events.values), Merging.of(config).needs_times
    return {
        shard: encode(
            Packet(
                int(events.starts[0]),
                checksum,
                [_packed_ids(*take_texts(*mode, chosen, scratch)) for mode in ids],
                values.take(chosen),
                events.times.take(chosen) if with_times else None,
                _steps(events.sources.take(chosen)),
            )
        )
        for shard, chosen in enumerate(groups)
        if len(chosen)
    }


def unpack(packets: Sequence[Encoded]) -> Events:
    """The events of one or more packets. Those whose times were left out are at their start."""
    opened = open_packets(packets)
    sizes = [len(packet.values) for packet in opened]
    starts = np.repeat([packet.start for packet in opened], sizes)
    times = join_times(opened)
    sources = join_sources(opened)
    return Events(
        join_packed_ids(opened),
        starts if times is None else times,
        starts,
        join_values(opened),
        sources,
    )


def open_packets(packets: Sequence[Encoded]) -> list[Packet]:
    opened = [decode(packet, Packet, copy=False) for packet in packets]
    kinds = {(len(packet.ids), packet.times is None) for packet in opened}
    require(len(kinds) <= 1, "packets of different configurations")
    return opened


def join_packed_ids(packets: Sequence[Packet]) -> tuple[Ids, ...]:
    return tuple(_join(mode) for mode in zip(*(packet.ids for packet in packets), strict=True))


def join_values(packets: Sequence[Packet]) -> np.ndarray:
    return np.concatenate([packet.values for packet in packets], dtype=np.float64)


def join_sources(packets: Sequence[Packet]) -> np.ndarray:
    return np.concatenate([packet.sources.numbers() for packet in packets])


def join_times(packets: Sequence[Packet]) -> np.ndarray | None:
    times = [packet.times for packet in packets if packet.times is not None]
    return np.concatenate(times) if times else None


def _join(parts: Sequence[PackedIds]) -> Ids:
    ids, pieces, first = encode_ids(join_texts([part.names for part in parts])), [], 0
    for part in parts:
        codes = ids.codes[first : first + len(part.names.lengths)]
        pieces.append(codes if part.codes is None else codes.take(part.codes))
        first += len(codes)
    return ids.recoded(np.concatenate(pieces))


def _packed_ids(codes: np.ndarray, lengths: np.ndarray, data: np.ndarray) -> PackedIds:
    is_plain = len(lengths) == len(codes)
    return PackedIds(as_texts(lengths, data), None if is_plain else narrowed(codes, len(lengths)))


def _narrowest(values: np.ndarray) -> np.ndarray:
    """The smallest type that holds the values exactly."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in np.uint8, np.float32:
            if ((narrow := values.astype(dtype)) == values).all():
                return narrow
    return values


def _steps(numbers: np.ndarray) -> Steps:
    steps = numbers.astype(np.int64)
    steps[1:] -= numbers[:-1]
    places = np.flatnonzero(steps.view(np.uint64) > 255)
    return Steps(steps.astype(np.uint8), narrowed(places, len(numbers)), steps.take(places))
