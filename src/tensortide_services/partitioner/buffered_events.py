"""One partition's waiting events of one batch."""

from dataclasses import dataclass, field, replace

import polars as pl

from tensortide.ingest.events.batch import Events, concatenate

_PIECES_TO_JOIN = 32
_FEW_EVENTS = 4096


@dataclass(slots=True)
class BufferedEvents:
    offset: int
    """Of the first event."""
    open: int
    """The oldest window that the partition held open before that message."""
    pieces: list[Events] = field(default_factory=list)

    def add(self, events: Events) -> None:
        self.pieces.append(events)
        # A slow stream arrives an event at a time, and a piece takes kilobytes however small.
        last = self.pieces[-_PIECES_TO_JOIN:]
        if len(last) == _PIECES_TO_JOIN and sum(map(len, last)) < _FEW_EVENTS:
            self.pieces[-_PIECES_TO_JOIN:] = [_repacked(concatenate(last))]


def _repacked(events: Events) -> Events:
    """Joined strings would keep every piece's buffer alive."""
    modes = (i._replace(names=pl.Series(i.names.to_list(), dtype=pl.String)) for i in events.ids)
    return replace(events, ids=tuple(modes))
