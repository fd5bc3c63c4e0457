"""Fields, by name or by path, among typed columns."""

from collections.abc import Iterator, Sequence

import polars as pl

from tensortide.ingest.mapping.names import candidates, find_columns


def splits(path: str) -> Iterator[tuple[str, str]]:
    """Each way to read a path as a name and the rest, the longest name first."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        yield ".".join(parts[:length]), ".".join(parts[length:])


def columns_of(paths: Sequence[str], names: Sequence[str], loosely: bool = True) -> list[str]:
    """The columns that may hold these fields."""
    heads = {head for path in paths for head, _ in splits(path)}
    if loosely:
        heads = {names[place] for head in heads for place in candidates(head, names)}
    return [name for name in names if name in heads]


def select_paths(
    frame: pl.DataFrame, paths: Sequence[str], exploded: str | None, names: Sequence[str] | None
) -> pl.DataFrame:
    """A path through the `exploded` list gives lists.

    Given the `names` of all the source's columns, an absent field is an error; else it is null.
    """
    columns = []
    for path in paths:
        heads = ((frame[c], rest) for h, rest in splits(path) for c in _called(h, frame.columns))
        found = (_descend(column, rest, path, exploded) for column, rest in heads)
        column = next((column for column in found if column is not None), None)
        if column is None and names is not None:
            find_columns([path], [*names, *(n for c in frame for n in _paths(c.name, c.dtype))])
        columns.append(pl.Series(dtype=pl.String).clear(len(frame)) if column is None else column)
    return pl.DataFrame(dict(zip(paths, columns, strict=True)))


def _called(name: str, names: list[str]) -> list[str]:
    return [names[find_columns([name], names)[name]]] if candidates(name, names) else []


def _descend(column: pl.Series, rest: str, path: str, exploded: str | None) -> pl.Series | None:
    if not rest:
        return column
    if column.dtype in (pl.List, pl.Array) and path == f"{exploded}.{rest}":
        lists = column.arr.to_list() if column.dtype == pl.Array else column
        expr = _field(pl.element(), getattr(lists.dtype, "inner", None), rest)
        return None if expr is None else lists.list.eval(expr)
    if column.dtype == pl.Struct:
        for head, tail in splits(rest):
            if head in column.struct.fields:
                return _descend(column.struct.unnest()[head], tail, path, exploded)
    return None


def _field(expr: pl.Expr, dtype: object, path: str) -> pl.Expr | None:
    fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
    for head, rest in splits(path):
        if head in fields:
            inner = expr.struct[list(fields).index(head)]
            return _field(inner, fields[head], rest) if rest else inner
    return None


def _paths(name: str, dtype: object) -> Iterator[str]:
    """For a message about an absent field."""
    for field in dtype.fields if isinstance(dtype, pl.Struct) else ():
        yield f"{name}.{field.name}"
        yield from _paths(f"{name}.{field.name}", field.dtype)
