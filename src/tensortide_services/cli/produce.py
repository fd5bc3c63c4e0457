"""`tensortide produce`: a file's events to the events topic."""

from pathlib import Path
from typing import Annotated

import typer

from tensortide_services.cli.file_options import FileSource, with_file_options
from tensortide_services.cli.output import JsonOption, print_fields, print_json
from tensortide_services.cli.progress import progress_bar

app = typer.Typer()


@app.command()
@with_file_options
def produce(
    source: FileSource,
    config: Annotated[Path, typer.Option(help="The model's configuration.")],
    arrow: Annotated[
        bool, typer.Option("--arrow", help="Send Arrow batches, which are faster than JSON.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Send the events in a file to Kafka, in time order."""
    from tensortide.config.root import load_config
    from tensortide_services.kafka.sender import send_events

    settings = load_config(config)
    found = source.read(source.before(settings))
    with progress_bar("Sending", len(found.events)) as advance:
        send_events(settings, found, arrow, advance)
    summary = {"events": len(found.events), "rejected": found.rejected}
    summary |= {"filtered": found.filtered} if found.filtered else {}
    (print_json if as_json else print_fields)(summary)
