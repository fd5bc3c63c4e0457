"""`tensortide produce`: a file's events to the events topic."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from tensortide.errors import InputError, TensortideError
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
    again: Annotated[
        bool, typer.Option("--again", help="Send all events, also those that an earlier run sent.")
    ] = False,
    topic: Annotated[str | None, typer.Option(help="Which one, if the model has several.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Send the events in a file to Kafka, in time order.

    Run again, it sends only those that have not arrived.
    """
    from tensortide.config.root import load_config
    from tensortide_services.kafka.file_sender import FileSender

    settings = load_config(config)
    found = source.read(source.before(settings))
    sender, total = FileSender(settings, found, topic), len(found.events)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress_bar("Sending", total) as advance:
            sender.send(arrow, again, advance)
    except (KeyboardInterrupt, TensortideError) as error:
        if not isinstance(error, InputError):
            typer.echo(
                f"Stopped after at least {sender.arrived:,} of {total:,} events had arrived. "
                f"Run it again{' without --again' if again else ''} to send only the rest.",
                err=True,
            )
        raise
    if sender.sent_before == total:
        typer.echo("Kafka already has these events. To send them twice, add --again.", err=True)
    summary = {"events": total - sender.sent_before, "rejected": found.rejected}
    summary |= {"sent_before": sender.sent_before} if sender.sent_before else {}
    summary |= {"filtered": found.filtered} if found.filtered else {}
    (print_json if as_json else print_fields)(summary)
