"""Checking rows that have the fields of an event."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.core.losses import refused_values
from tensortide.errors import InputError
from tensortide.ingest.cells import as_numbers
from tensortide.ingest.events.batch import Events, map_columns
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.events.id_encoding import PROBLEMS, IdDictionary, encode_column
from tensortide.ingest.events.ids import Ids, encode_ids
from tensortide.ingest.events.times import NO_TIME, TimeReader

_HOURS = [str(hour) for hour in range(24)]
_WEEKDAYS = ["", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_MONTHS = ["", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_Check = tuple[str, str, np.ndarray]


@cache
def _part_ids(part: str) -> Ids:
    return encode_ids(pl.Series({"hour": _HOURS, "weekday": _WEEKDAYS, "month": _MONTHS}[part]))


class ColumnReader:
    """With `remember_ids`, an id keeps its code from one frame to the next."""

    def __init__(self, config: Config, remember_ids: bool = False) -> None:
        events = config.events
        self._value, self._loss = events.value or "", config.settings.loss
        self._modes, self._time_fields = events.sources, events.time_fields
        self._encoders = [
            IdDictionary().encode if remember_ids else encode_column for _ in self._modes
        ]
        self.calendar = events.calendar()
        self.times = TimeReader(self.calendar, events.time_format)
        self.times.check_format()
        self._start = None if events.start is None else self._read_start(events.start)

    def read(self, frame: pl.DataFrame) -> tuple[Events, list[Fault]]:
        """The good rows of a frame that has every field, and each other row's first fault."""
        times = {field: self.times.read(frame[field]) for field in self._time_fields}
        return self.assemble(frame, times, as_numbers(frame[self._value]) if self._value else None)

    def assemble(
        self,
        frame: pl.DataFrame,
        times: dict[str, np.ndarray],
        numbers: pl.Series | None,
        broken: Sequence[Fault] = (),
    ) -> tuple[Events, list[Fault]]:
        """As `read`, for a caller that has read the times and values and knows of `broken` rows.

        A row from before `start` is neither an event nor a fault.
        """
        checks = [(f, f"is not {self.times.wanted}", t == NO_TIME) for f, t in times.items()]
        read_ids = partial(self._read_ids, frame, times)
        modes = map_columns(read_ids, range(len(self._modes)), len(frame))
        ids = [mode_ids for mode_ids, _ in modes]
        checks += [check for _, mode_checks in modes for check in mode_checks]

        if numbers is None:
            values = np.ones(len(frame))
        else:
            values = numbers.to_numpy()
            refused, wanted = refused_values(self._loss, values)
            checks.append((self._value, "is not a number", np.isnan(values)))
            checks.append((self._value, f"is out of range: {wanted}", refused))

        when, good = times[self._time_fields[0]], np.ones(len(frame), bool)
        if self._start is not None:
            good = (when >= self._start) | (when == NO_TIME)
        faults = _first_faults(frame, broken, checks, good)
        rows = np.arange(len(frame)) if good.all() else np.flatnonzero(good)
        if len(rows) < len(frame):
            ids = [mode_ids.recoded(mode_ids.codes[rows]) for mode_ids in ids]
            when, values = when[rows], values[rows]
        return Events(tuple(ids), when, self.calendar.starts(when), values, rows), faults

    def _read_start(self, start: str | int) -> int:
        text = pl.Series([str(start)])
        moment = int(TimeReader(self.calendar, None).read(text)[0])
        # The unit of a number would be a guess, and a wrong one filters everything or nothing.
        is_number = as_numbers(text).is_not_null().item()
        if moment == NO_TIME or (is_number and not self.calendar.counts_steps):
            wanted = "a whole time step" if self.calendar.counts_steps else "an ISO 8601 time"
            raise InputError(f"[events] start = {start!r} is not {wanted}")
        return moment

    def _read_ids(
        self, frame: pl.DataFrame, times: dict[str, np.ndarray], number: int
    ) -> tuple[Ids, list[_Check]]:
        field, part = self._modes[number]
        if part:
            codes = getattr(self.times.wall_clock(times[field]).dt, part)().to_numpy()
            return _part_ids(part).recoded(codes.astype(np.uint32)), []
        ids, problems = self._encoders[number](frame[field])
        if not problems.any():
            return ids, []
        found = problems[ids.codes]
        kinds = np.unique(found[found > 0]).tolist()
        return ids, [(field, PROBLEMS[kind], found == kind) for kind in kinds]


def _first_faults(
    frame: pl.DataFrame, broken: Sequence[Fault], checks: list[_Check], good: np.ndarray
) -> list[Fault]:
    """Takes the faulty rows out of `good`."""
    faults = []
    for fault in broken:
        faults.append(fault._replace(rows=fault.rows[good[fault.rows]]))
        good[fault.rows] = False
    for field, reason, bad in checks:
        if bad.any():
            rows = np.flatnonzero(bad & good)
            good[rows] = False
            absent = frame[field][rows].is_null().to_numpy()
            faults.append(Fault(field, f"field {field!r} is missing", rows[absent]))
            faults.append(Fault(field, f"field {field!r} {reason}", rows[~absent]))
    return [fault for fault in faults if len(fault.rows)]
