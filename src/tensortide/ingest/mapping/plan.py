"""Records with the user's fields as rows with the fields of an event."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np
import polars as pl

from tensortide.config.events import EventsConfig
from tensortide.core.limits import MAX_EXPLODED_BYTES
from tensortide.errors import InputError
from tensortide.ingest.cells import as_lists
from tensortide.ingest.events.fault import Fault
from tensortide.ingest.mapping.expression import Expression, Kind


@dataclass
class Mapped:
    """A row for each record or, after `explode`, for each element, but for the filtered ones."""

    inputs: dict[str, pl.Series]
    rows: int
    derived: dict[str, pl.Series] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    filtered: int = 0
    records: np.ndarray | None = None
    """The record of each row before the filter; None if each row is one."""
    kept: np.ndarray | None = None
    """The rows that passed the filter; None for all."""

    def __getitem__(self, name: str) -> pl.Series:
        return self.derived[name] if name in self.derived else self.inputs[name]

    def unfiltered(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.kept is None else self.kept[rows]

    def origins(self, rows: np.ndarray) -> np.ndarray:
        """The record that each of these rows came from."""
        rows = self.unfiltered(rows)
        return rows if self.records is None else self.records[rows]

    def change_columns(self, change: Callable[[pl.Series], pl.Series]) -> None:
        for columns in (self.inputs, self.derived):
            columns.update({name: change(column) for name, column in columns.items()})


Convert = Callable[[pl.Series, Kind, Mapped], pl.Series]


class RecordMapping:
    """In this order: the list is exploded, `where` filters, and the derived fields are computed.

    In its own expression, a derived field's name means the record's field of that name.
    """

    def __init__(self, events: EventsConfig) -> None:
        self._derived = {n: Expression(f"fields.{n}", text) for n, text in events.fields.items()}
        self._where = Expression("where", events.where, True) if events.where else None
        self._explode, self._used = events.explode, events.used_fields
        self._needed_by(self._derived)
        conditions = list(self._where.kinds) if self._where else []
        self._before_explode = self._needed_by([self._explode] if self._explode else [])
        self._before_where = self._needed_by(conditions)
        self._all = self._needed_by([*self._before_explode, *conditions, *self._used])

        uses: list[tuple[str, Kind]] = [
            (name, "number" if name in events.number_fields else "text") for name in self._used
        ]
        uses += self._where.kinds.items() if self._where else []
        uses = [use for use in uses if use[0] not in self._derived]
        for name in self._all:
            kinds = self._derived[name].kinds
            uses += [use for use in kinds.items() if use[0] == name or use[0] not in self._derived]
        self.inputs = list(dict.fromkeys(name for name, _ in uses))
        """The fields to read from a record. Those within `exploded` come as lists."""
        self.numbers = set(self.inputs) - {name for name, kind in uses if kind != "number"}
        """Those of them that may be rounded to float64."""
        self.exploded = None if self._explode in self._derived else self._explode
        """The record's list to explode."""
        self.lists = {name for name, kind in uses if kind == "list" and not self.is_element(name)}
        """The inputs that expressions take as lists."""
        self.computed_from = {
            name for e in (self._where, *self._derived.values()) if e for name in e.kinds
        }
        if not any(map(self.is_element, self.inputs)) and self.exploded:
            raise InputError(
                f"[events] explode = {self.exploded!r}: no field is read from its elements; "
                f"name them as {self.exploded} or {self.exploded}.FIELD"
            )

    def is_element(self, name: str) -> bool:
        return bool(self.exploded) and f"{name}.".startswith(f"{self.exploded}.")

    def apply(self, frame: pl.DataFrame, convert: Convert, most_failures: float = np.inf) -> Mapped:
        """`frame` has the `inputs`. More than `most_failures` of one expression are an error."""
        mapped = Mapped(frame.to_dict(), len(frame))

        def evaluate(expression: Expression, name: str) -> pl.Series:
            columns = {n: convert(mapped[n], kind, mapped) for n, kind in expression.kinds.items()}
            result, failed = expression.evaluate(columns, mapped.rows, most_failures)
            if len(failed):
                mapped.faults.append(Fault(name, f"{expression.key} cannot be computed", failed))
            return result.alias(name)

        def derive(names: list[str]) -> None:
            for name in names:
                if name not in mapped.derived:
                    mapped.derived[name] = evaluate(self._derived[name], name)

        if self._explode:
            derive(self._before_explode)
            self._explode_lists(mapped)
        if self._where:
            derive(self._before_where)
            _filter(mapped, evaluate(self._where, "where"))
        derive(self._all)
        return mapped

    def _needed_by(self, names: Iterable[str]) -> list[str]:
        """The derived fields among these and behind them, each after those that it reads."""
        graph: dict[str, list[str]] = {}
        waiting = [name for name in names if name in self._derived]
        while waiting:
            if (name := waiting.pop(0)) not in graph:
                kinds = self._derived[name].kinds
                graph[name] = [other for other in kinds if other != name and other in self._derived]
                waiting += graph[name]
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = " and ".join(f"fields.{name}" for name in error.args[1][1:])
            raise InputError(f"[events] {circle} are computed from each other") from None

    def _explode_lists(self, mapped: Mapped) -> None:
        columns = mapped.inputs if self.exploded else mapped.derived
        names = [n for n in columns if n == self._explode or self.is_element(n)]
        lists = {name: as_lists(columns.pop(name)) for name in names}
        lengths = lists[names[0]].list.len().fill_null(1).to_numpy()
        texts = [
            c for c in (*mapped.inputs.values(), *mapped.derived.values()) if c.dtype == pl.String
        ]
        repeated = lengths * sum(
            c.str.len_bytes().fill_null(0).to_numpy().astype(float) for c in texts
        )
        if (too_large := repeated > MAX_EXPLODED_BYTES).any():
            reason = f"exploding it would give more than {MAX_EXPLODED_BYTES:,} bytes"
            mapped.faults.append(Fault(names[0], reason, np.flatnonzero(too_large)))
            lengths = np.where(too_large, 1, lengths)
            first = pl.Series(too_large)
            lists = {name: c.list.head(1).zip_with(first, c) for name, c in lists.items()}
        records = mapped.records = np.repeat(np.arange(mapped.rows), lengths)
        positions = pl.Series(records)
        mapped.change_columns(lambda column: column.gather(positions))
        for name, column in lists.items():
            columns[name] = column.explode(empty_as_null=False, keep_nulls=True)
        mapped.faults = [
            fault._replace(rows=np.flatnonzero(np.isin(records, fault.rows)))
            for fault in mapped.faults
        ]
        mapped.rows, mapped.filtered = len(records), int((lengths == 0).sum())


def _filter(mapped: Mapped, condition: pl.Series) -> None:
    """A row whose condition cannot be computed stays, to be rejected."""
    passed = condition.fill_null(False) if condition.has_nulls() else condition
    for fault in mapped.faults:
        passed = passed.scatter(fault.rows, True)
    if not passed.all():
        kept = mapped.kept = np.flatnonzero(passed.to_numpy())
        mapped.change_columns(lambda column: column.filter(passed))
        mapped.faults = [f._replace(rows=kept.searchsorted(f.rows)) for f in mapped.faults]
        mapped.filtered += mapped.rows - len(kept)
        mapped.rows = len(kept)
