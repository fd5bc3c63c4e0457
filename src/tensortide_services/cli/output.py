"""What commands that print results share: their options, JSON, and tables."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensortide.errors import InputError

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", help="Read the model that this configuration serves.")
]
ModelOption = Annotated[Path | None, typer.Option("--model", help="Read this model file.")]


def check_writable(out: Path, *inputs: Path | None, option: str = "--out") -> None:
    """Before the work, which may take long."""
    if out.is_dir() or not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise InputError(f"cannot write {out}: {option} must name a file in a writable folder")
    for file in inputs:
        if file and out.exists() and file.exists() and out.samefile(file):
            raise InputError(f"{option} would overwrite the input, {file}")


def print_json(result: Any) -> None:
    """One line. Takes structs, dataclasses, dates and numpy's values too."""
    typer.echo(msgspec.json.encode(result, enc_hook=lambda value: value.tolist()))


def print_table(header: list[str], rows: Iterable[Iterable[Any]], title: str | None = None) -> None:
    """Prints every cell whole and as plain text, whatever markup or escape codes it holds."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header), pad_edge=False)
    for heading in header:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if title:
        console.print(Text(printable(title), "bold"))
    console.print(table)


def print_fields(fields: dict[str, Any]) -> None:
    print_table(["", ""], fields.items())


def printable(value: Any) -> str:
    """A short form that is safe to send to a terminal."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(printable, value))
    text = "" if value is None else str(value)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_status(status: Any, json: bool) -> None:
    """What `Client.status` returns."""
    if json:
        return print_json(status)
    fields = msgspec.structs.asdict(status)
    fields |= fields.pop("time") | fields.pop("settings")
    print_fields({name: value for name, value in fields.items() if value is not None})


def sparkline(values: Any, width: int = 12) -> str:
    """The course of an array in a few characters."""
    count, width = len(values), min(width, len(values))
    means = [values[count * i // width : count * (i + 1) // width].mean() for i in range(width)]
    low, high = min(0, *means), max(0, *means)
    return "".join("▁▂▃▄▅▆▇█"[round(7 * (mean - low) / (high - low or 1))] for mean in means)
