"""`tensortide report`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortide_services.cli.output import (
    ConfigOption,
    JsonOption,
    ModelOption,
    check_writable,
    print_json,
)

app = typer.Typer()


@app.command()
def report(
    config: ConfigOption = None,
    model: ModelOption = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="By default, the model's name.")] = None,
    json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page of a model's components, fit and anomalies."""
    from tensortide.config.root import load_config
    from tensortide.report.page import PARTS, write_report
    from tensortide_services.cli.opening import open_state

    state, source = open_state(config, model, PARTS), model or config
    assert source is not None
    check_writable(out, source)
    write_report(state, out, title or (load_config(config).name if config else source.stem))
    if json:
        print_json({"report": str(out.resolve())})
    else:
        typer.echo(out.resolve().as_uri())
