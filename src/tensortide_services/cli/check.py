"""`tensortide check`."""

import typer

from tensortide_services.cli.output import JsonOption, print_json, print_table
from tensortide_services.cli.service_options import ServiceConfig

app = typer.Typer()


@app.command()
def check(config: ServiceConfig, as_json: JsonOption = False) -> None:
    """Test Kafka, the topics and Redis, and show how the first events would be read.

    Changes nothing. Exits with 1 if it finds an error.
    """
    from tensortide.config.root import load_config
    from tensortide_services.check.report import check_all

    report = check_all(load_config(config))
    if as_json:
        print_json(report)
    else:
        rows = [
            ["", "", line] if number else [finding.level, finding.subject, line]
            for finding in report.findings
            for number, line in enumerate(finding.text.splitlines())
        ]
        print_table(["", "", ""], rows)
        if events := report.events:
            numbers = {
                text: n for n, text in enumerate(dict.fromkeys(e.message for e in events), 1)
            }
            typer.echo()
            print_table(["", ""], zip(numbers.values(), numbers, strict=True), "The first messages")
            rows = [
                [str(numbers[e.message]), *e.ids.values(), e.time, e.window, str(e.value)]
                for e in events
            ]
            typer.echo()
            print_table(["", *events[0].ids, "time", "window", "value"], rows, "Their events")
    raise typer.Exit(0 if report.ok else 1)
