"""`tensortide demo`."""

import shlex
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensortide.errors import InputError
from tensortide_services.cli.output import print_table, sparkline
from tensortide_services.cli.progress import progress_bar

if TYPE_CHECKING:
    from tensortide.client import Client

# An id is named if it has at least this share of its component.
_NOTABLE = 0.08

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[
        Path, typer.Option(help="The folder for the model and its report.", file_okay=False)
    ] = Path("tensortide-demo"),
) -> None:
    """Stream a year of New York flights through all three services and show what was found."""
    from tensortide.client import Client
    from tensortide.report.page import write_report
    from tensortide.store.model_file import save_model
    from tensortide_services.demo import flights
    from tensortide_services.dev.redis_server import find_redis_server

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {out}: {error.strerror}; choose another --out") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    total = flights.count_flights()
    typer.echo(f"The {total:,} flights that left New York in 2013, a day at a time.")
    if find_redis_server():
        typer.echo("Kafka's test cluster -> partitioner -> aggregator -> Redis")
        learn = flights.learn_through_services
    else:
        typer.echo("No redis-server or valkey-server is on PATH, so this runs in one process.")
        learn = flights.learn_in_one_process

    began = time.monotonic()
    with progress_bar("Flights in the model", total) as advance:
        state = learn(advance)
    client = Client.from_state(state)
    status, seconds = client.status(), time.monotonic() - began
    typer.echo(f"Learnt {status.events:,} flights in {status.windows} windows in {seconds:.0f} s.")
    _print_components(client)
    _print_anomalies(client)

    model, report = out / "flights.npz", out / "report.html"
    save_model(state, model)
    write_report(state, report, "New York flights, 2013")
    question = ["query", "similar", "dest", "MIA", "--model", str(model)]
    typer.echo(f"\nThe report: {report.resolve().as_uri()}")
    typer.echo(f"Ask the model: {shlex.join([_program(), *question])}")


def _print_components(client: "Client") -> None:
    rows = []
    for component in client.components(k=3).components:
        carriers, destinations, hours = (
            [id for place, (id, share) in enumerate(ids) if share >= _NOTABLE or not place]
            for ids in component.top.values()
        )
        year = sparkline(component.profile, width=12)
        rows.append(
            [f"{component.weight:,.0f}", carriers, destinations, sorted(map(int, hours)), year]
        )
    title = "Components: who flies where, and when"
    print()
    print_table(["flights", "carriers", "to", "at hours", "Jan to Dec"], rows, title)


def _print_anomalies(client: "Client") -> None:
    rows = [
        [day.window, f"{day.score:.1f}", f"{day.observed:,.0f}", f"{day.expected:,.0f}"]
        for day in client.anomalies(k=5)
    ]
    title = "The most unusual days, each scored before the model had seen it"
    print()
    print_table(["day", "score", "flights", "expected"], rows, title)


def _program() -> str:
    """Under `make demo` the environment is not active in the user's shell."""
    return sys.argv[0] if Path(sys.argv[0]).name == "tensortide" else "tensortide"
