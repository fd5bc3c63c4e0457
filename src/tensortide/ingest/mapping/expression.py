"""One expression in polars SQL, and the types in which it takes its fields.

JSON mixes types and CSV has none, so the types cannot come from the data: an event would depend on
its batch. A field is text, unless the expression needs a number, a truth value, a time or a list.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import combinations, islice, product
from typing import Literal

import numpy as np
import polars as pl

from tensortide.errors import InputError
from tensortide.ingest.mapping.sql_text import field_name, split_tokens

Kind = Literal["text", "number", "truth", "time", "list"]

_SAMPLES: dict[Kind, pl.Series] = {
    "text": pl.Series(["1"] * 3),
    "number": pl.Series([1.0] * 3),
    "truth": pl.Series([True] * 3),
    "time": pl.Series([datetime(2020, 1, 1)] * 3),
    "list": pl.Series([["1"]] * 3),
}
_OTHER_KINDS = list(_SAMPLES)[1:]
_MOST_TRIALS = 1000
_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_ORDERINGS = ("<", "<=", ">", ">=")


class Expression:
    """Raises InputError, naming `key`, if the text is no expression over a single record."""

    def __init__(self, key: str, text: str, is_condition: bool = False) -> None:
        self.key, self._is_condition = key, is_condition
        try:
            tokens = split_tokens(text)
            self._expr = _parse(["try_cast" if t.lower() == "cast" else t for t in tokens])
            compared, names = _compared(tokens), self._expr.meta.root_names()
            self.kinds: dict[str, Kind] = {name: compared.get(name, "text") for name in names}
            """Of each field that it reads."""
            self._find_kinds(_parse(list(map(_refusing_text, tokens))))
        except (InputError, *_ERRORS) as error:
            raise InputError(f"[events] {key} = {text!r}: {_cause(error)}") from None

    def evaluate(
        self, columns: dict[str, pl.Series], rows: int, most_failures: float = np.inf
    ) -> tuple[pl.Series, np.ndarray]:
        """The result, and the rows for which it fails and is null."""
        frame = pl.DataFrame(columns or {"": np.empty(rows, bool)})
        parts, failed, waiting = [], [], [(0, rows)]
        while waiting:
            first, count = waiting.pop()
            try:
                parts.append(self._run(frame.slice(first, count)))
            except _ERRORS as error:
                if count > 1:
                    half = count // 2
                    waiting += [(first + half, count - half), (first, half)]
                    continue
                parts.append(self._run(frame.clear()).clear(1))
                failed.append(first)
                if len(failed) > most_failures:
                    raise InputError(f"{self.key} fails on many rows: {_cause(error)}") from None
        return parts[0] if len(parts) == 1 else pl.concat(parts), np.array(failed, np.int64)

    def _find_kinds(self, probe: pl.Expr) -> None:
        """From the inside out, changes as few fields from text as each part needs to run."""
        for part in _parts(probe):
            names = [n for n in dict.fromkeys(part.meta.root_names()) if self.kinds[n] == "text"]
            is_condition = self._is_condition and part is probe
            # Only without a value does text fit every pattern, as of strptime.
            trials = ((changes, False) for changes in islice(_changes(names), _MOST_TRIALS))
            errors = []
            for changes, without_values in (*trials, ({}, True)):
                error = self._try(part, self.kinds | changes, without_values, is_condition)
                if error is None:
                    self.kinds |= changes
                    break
                errors.append(error)
            else:
                raise next((e for e in errors if isinstance(e, InputError)), errors[0])

    def _try(
        self, part: pl.Expr, kinds: dict[str, Kind], without_values: bool, is_condition: bool
    ) -> BaseException | None:
        sample = pl.DataFrame({name: _SAMPLES[kind] for name, kind in kinds.items()})
        try:
            result = (sample.clear(3) if without_values else sample).select(part)
        except _ERRORS as error:
            return error
        if result.width != 1 or (part.meta.root_names() and len(result) != len(sample)):
            raise InputError("it must give one value for each record, from that record alone")
        if is_condition and result.dtypes != [pl.Boolean]:
            return InputError("it must be true or false, as op = 'c' is")
        return None

    def _run(self, frame: pl.DataFrame) -> pl.Series:
        return frame.with_columns(self._expr.alias("\0"))["\0"]


def _parse(tokens: list[str]) -> pl.Expr:
    expr = pl.sql_expr(" ".join(tokens))
    if not expr.meta.undo_aliases().meta.eq(expr):
        raise InputError(f"an operator is missing before {tokens[-1]}")
    return expr


def _refusing_text(token: str) -> str:
    """polars adds texts by joining them, and compares one with 1.5 but not with 1."""
    return "-" if token == "+" else "1" if re.fullmatch(r"\d*\.\d+|\d+\.", token) else token


def _compared(tokens: list[str]) -> dict[str, Kind]:
    """The comparisons and casts that would run on text too, with another meaning."""
    kinds: dict[str, Kind] = {}
    for left, sign, right, after in zip(tokens, tokens[1:], tokens[2:], [*tokens[3:], ""]):  # noqa: B905
        if right.lower() in ("true", "false") and sign.lower() in ("=", "==", "!=", "<>", "is"):
            kinds[field_name(left)] = "truth"
        elif sign.lower() in ("as", "::") and right.lower() in ("date", "timestamp", "datetime"):
            kinds[field_name(left)] = "time"
        elif sign in _ORDERINGS and after != "::" and left[0] == right[0] == '"':
            kinds[field_name(left)] = kinds[field_name(right)] = "number"
    return kinds


def _parts(expr: pl.Expr) -> Iterator[pl.Expr]:
    for inner in expr.meta.pop():
        if inner.meta.root_names() and not inner.meta.is_column():
            yield from _parts(inner)
    yield expr


def _changes(names: list[str]) -> Iterator[dict[str, Kind]]:
    """No change first, then numbers, which most expressions want, and then any kinds."""
    yield {}
    for kinds in (_OTHER_KINDS[:1], _OTHER_KINDS):
        for count in range(1, len(names) + 1):
            for chosen in combinations(names, count):
                for choice in product(kinds, repeat=count):
                    yield dict(zip(chosen, choice, strict=True))


def _cause(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200]
