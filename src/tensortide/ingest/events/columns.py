"""The one place where rows become events, whether they came from JSON, Arrow or a file."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from tensortide.config.events import ModeSource
from tensortide.config.root import Config
from tensortide.core.limits import MAX_ID_BYTES
from tensortide.core.losses import refused_values
from tensortide.ingest.events.batch import Events, map_columns
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.events.ids import Ids, encode_ids
from tensortide.ingest.events.times import NO_TIME, TimeReader, plain_column

_HOURS = [str(hour) for hour in range(24)]
_WEEKDAYS = ["", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_MONTHS = ["", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_PART_IDS = {
    part: encode_ids(pl.Series(names))
    for part, names in {"hour": _HOURS, "weekday": _WEEKDAYS, "month": _MONTHS}.items()
}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}


class ColumnReader:
    def __init__(self, config: Config) -> None:
        self._value, self._loss = config.events.value or "", config.settings.loss
        self._modes, self._time_fields = config.events.sources, config.events.time_fields
        self.calendar = config.events.calendar()
        self.times = TimeReader(self.calendar, config.events.time_format)

    def read(self, frame: pl.DataFrame) -> tuple[Events, list[Fault]]:
        """The good rows of a frame that has every field, and each other row's first fault."""
        times = {field: self.times.read(frame[field]) for field in self._time_fields}
        values = frame[self._value] if self._value else None
        return self.assemble(frame, times, values)

    def assemble(
        self,
        frame: pl.DataFrame,
        times: dict[str, np.ndarray],
        value_column: pl.Series | None,
        broken: Sequence[Fault] = (),
        padded: bool = False,
    ) -> tuple[Events, list[Fault]]:
        """As `read`, for a caller that has read the times and knows of `broken` rows itself.

        With `padded`, space around an id is no part of it.
        """
        checks = [(f, f"is not {self.times.wanted}", t == NO_TIME) for f, t in times.items()]
        read_ids = partial(self._read_ids, frame, times, padded)
        modes = map_columns(read_ids, self._modes, len(frame))
        ids = []
        for mode, (mode_ids, bad_names) in zip(self._modes, modes, strict=True):
            ids.append(mode_ids)
            checks += [(mode.field, reason, bad[mode_ids.codes]) for reason, bad in bad_names]

        if value_column is None:
            values = np.ones(len(frame))
        else:
            values = _as_values(plain_column(value_column))
            refused, wanted = refused_values(self._loss, values)
            checks.append((self._value, "is not a number", np.isnan(values)))
            checks.append((self._value, f"is out of range: {wanted}", refused))

        faults, good = _first_faults(frame, broken, checks)
        when, rows = times[self._time_fields[0]], np.flatnonzero(good)
        if len(rows) < len(frame):
            ids = [mode_ids.recoded(mode_ids.codes[rows]) for mode_ids in ids]
            when, values = when[rows], values[rows]
        return Events(tuple(ids), when, self.calendar.starts(when), values, rows), faults

    def _read_ids(
        self, frame: pl.DataFrame, times: dict[str, np.ndarray], padded: bool, mode: ModeSource
    ) -> tuple[Ids, list[tuple[str, np.ndarray]]]:
        if mode.part:
            codes = getattr(self.times.wall_clock(times[mode.field]).dt, mode.part)().to_numpy()
            return _PART_IDS[mode.part].recoded(codes.astype(np.uint32)), []
        ids = encode_ids(_as_ids(frame[mode.field]), padded)
        return ids, list(_bad_names(ids.names))


def _first_faults(
    frame: pl.DataFrame, broken: Sequence[Fault], checks: list[tuple[str, str, np.ndarray]]
) -> tuple[list[Fault], np.ndarray]:
    faults, good = list(broken), np.ones(len(frame), bool)
    for fault in broken:
        good[fault.rows] = False
    for field, reason, bad in checks:
        if bad.any():
            rows = np.flatnonzero(bad & good)
            good[rows] = False
            absent = frame[field][rows].is_null().to_numpy()
            faults.append(Fault(field, f"field {field!r} is missing", rows[absent]))
            faults.append(Fault(field, f"field {field!r} {reason}", rows[~absent]))
    return [fault for fault in faults if len(fault.rows)], good


def _as_ids(column: pl.Series) -> pl.Series:
    """Strings or integers, with null for what is no id."""
    column = plain_column(column)
    if column.dtype.is_float():
        # Data frames turn a column of integers with gaps into floats.
        column = column.set((column != column.floor()) | (column.abs() > 2**53), None)
        return column.cast(pl.Int64, strict=False)
    return column if column.dtype.is_integer() else column.cast(pl.String)


def _bad_names(names: pl.Series) -> Iterator[tuple[str, np.ndarray]]:
    lengths = names.str.len_bytes().to_numpy()
    for reason, bad in (
        ("is not a string or an integer", np.isnan(lengths)),
        ("is empty", lengths == 0),
        (f"is longer than {MAX_ID_BYTES} bytes", lengths > MAX_ID_BYTES),
    ):
        if bad.any():
            yield reason, bad
    # One search through all the names is far quicker than one for each.
    if "\0" in names.str.join().item():
        yield "holds a NUL character", names.str.contains("\0", literal=True).to_numpy() == 1


def _as_values(column: pl.Series) -> np.ndarray:
    if column.dtype.is_temporal():
        return np.full(len(column), np.nan)
    values = column.cast(pl.Float64, strict=False)
    if column.dtype == pl.String and values.null_count() > column.null_count():
        unread = values.is_null().arg_true()
        words = column[unread].str.strip_chars().str.to_lowercase().replace(_TRUTH)
        values = values.scatter(unread, words.cast(pl.Float64, strict=False))
    return values.to_numpy()
