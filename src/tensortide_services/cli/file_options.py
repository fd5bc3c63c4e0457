"""FILE and the options that say how to read it, which fit, evaluate and produce share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from msgspec.structs import replace

from tensortide.errors import InputError
from tensortide_services.cli.output import printable
from tensortide_services.cli.progress import progress_bar

if TYPE_CHECKING:
    from tensortide.config.root import Config
    from tensortide.ingest.files.reading import EventFile, FileEvents

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def _events(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Events", show_default=False)


def _format(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="File format", show_default=False)


@dataclass
class FileSource:
    file: Annotated[
        Path,
        typer.Argument(
            help="CSV, TSV, JSON, Parquet, Arrow, .tns or sptensor text, plain or compressed; a "
            "folder or a glob of them; or - for standard input.",
            allow_dash=True,
        ),
    ]
    more_files: Annotated[list[Path] | None, typer.Argument(hidden=True)] = None
    where: Annotated[str | None, _events("Keep only these rows, such as \"op = 'c'\".")] = None
    field: Annotated[
        list[str] | None, _events("NAME=EXPRESSION: a derived field, in SQL. May be repeated.")
    ] = None
    explode: Annotated[str | None, _events("A list, each element of which is an event.")] = None
    start: Annotated[str | None, _events("Leave out the events before this time.")] = None
    separator: Annotated[str | None, _format("Between cells, such as ';', '::' or tab.")] = None
    columns: Annotated[str | None, _format("A,B,C: the names, if there is no header.")] = None
    decimal: Annotated[Literal[".", ","] | None, _format("The decimal mark.")] = None
    time_format: Annotated[
        str | None,
        _format("A pattern such as '%d/%m/%Y %H:%M', unix-s, unix-d or spreadsheet."),
    ] = None
    encoding: Annotated[str | None, _format("If not UTF-8, such as cp1252 or utf-16.")] = None
    no_quotes: Annotated[bool, _format("Read quotes as plain text.", "--no-quotes")] = False

    @cached_property
    def opened(self) -> "EventFile":
        from tensortide.ingest.files.options import FileOptions
        from tensortide.ingest.files.reading import EventFile

        options = FileOptions(
            separator=_SEPARATOR_NAMES.get(self.separator or "", self.separator),
            columns=tuple(_names(self.columns)) if self.columns else None,
            decimal=self.decimal,
            time_format=self.time_format,
            encoding=self.encoding,
            quotes=not self.no_quotes,
        )
        return EventFile([self.file, *(self.more_files or ())], options)

    def read(self, config: "Config") -> "FileEvents":
        """Shows progress, and reports the skipped rows on standard error."""
        with progress_bar("Reading") as advance:
            found = self.opened.read(config, advance)
        for remark in (*found.skipped, *found.notes):
            typer.echo(printable(str(remark)), err=True)
        return found

    def before(self, config: "Config") -> "Config":
        """With these options' mapping ahead of the configuration's own, which the services run."""
        own, fields = config.events, self._fields()
        if shared := [
            *(fields.keys() & own.fields),
            *(["explode"] if self.explode and own.explode else []),
        ]:
            raise InputError(f"the configuration sets {shared[0]} too, and the services go by it")
        conditions = [f"({condition})" for condition in (self.where, own.where) if condition]
        events = replace(
            own,
            where=" and ".join(conditions) or None,
            explode=self.explode or own.explode,
            start=self.start or own.start,
            fields=own.fields | fields,
        )
        return replace(config, events=events)

    def _fields(self) -> dict[str, str]:
        pairs = [text.partition("=") for text in self.field or ()]
        for name, sign, _ in pairs:
            if not sign:
                raise InputError(f"--field takes NAME=EXPRESSION, not {name!r}")
        return {name.strip(): expression for name, _, expression in pairs}


@dataclass
class Source(FileSource):
    """A file, and what its events mean."""

    config_file: Annotated[
        Path | None, typer.Option("--config", help="A configuration, which options override.")
    ] = None
    modes: Annotated[
        str | None, _events("A,B: the fields that hold ids, or hour(T), weekday(T), month(T).")
    ] = None
    time: Annotated[str | None, _events("The field that holds the time.")] = None
    window: Annotated[str | None, _events("Such as 15m, 1h, 1d, 1w, 1mo or 1y; 1 for steps.")] = (
        None
    )
    timezone: Annotated[str | None, _events("Such as Europe/Paris. Default: UTC.")] = None
    value: Annotated[str | None, _events("The field to model. Default: each event is 1.")] = None
    missing: Annotated[
        Literal["zero", "unknown"] | None,
        _events("An absent cell: zero for counts and amounts, unknown for ratings."),
    ] = None

    def config(self, **model: Any) -> "Config":
        """With `model` as settings of [model], but for those that are None."""
        from tensortide.config.root import parse_config, read_tables

        if self.config_file:
            tables = read_tables(self.config_file)
        else:
            described = self.columns and self.modes
            defaults = {} if described else self.opened.defaults(self.time)
            tables = {"name": "model", "events": defaults}
        keys = "time", "window", "timezone", "value", "missing", "where", "explode", "start"
        events = {key: getattr(self, key) for key in keys}
        events["modes"] = self.modes and _names(self.modes)
        if self.field and isinstance(own := tables.get("events", {}), dict):
            events["fields"] = dict(own.get("fields", {})) | self._fields()
        for table, given in {"events": events, "model": model}.items():
            if isinstance(tables.setdefault(table, {}), dict):
                tables[table] |= {key: value for key, value in given.items() if value is not None}
        if not self.config_file:
            if absent := [k for k in ("modes", "time", "window") if k not in tables["events"]]:
                raise InputError(f"give {', '.join(f'--{key}' for key in absent)}, or --config")
            if self.value and "missing" not in tables["events"]:
                raise InputError(
                    "--value needs --missing: zero if an absent cell is 0, as with counts and "
                    "amounts, or unknown if only given cells count, as with ratings"
                )
        return parse_config(tables, str(self.config_file or "options"))


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of a command's first parameter, a FileSource or a Source, as options."""
    first, *own = inspect.signature(command).parameters.values()
    kind = first.annotation

    @wraps(command)
    def run(**given: Any) -> None:
        source = kind(**{field.name: given.pop(field.name) for field in fields(kind)})
        command(source, **given)

    file, *shared = inspect.signature(kind).parameters.values()
    shared.sort(key=lambda option: hasattr(FileSource, option.name))
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (file, *own, *shared)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
