"""The `tensortide` command."""

import io
import os
import sys
from importlib import import_module

import typer

from tensortide.errors import TensortideError

# Each is a module of this package with a typer `app`. They import numba, Kafka and polars inside
# their commands, so that help and queries start quickly.
COMMANDS = (
    "demo",
    "fit",
    "evaluate",
    "query",
    "report",
    "accept",
    "serve",
    "check",
    "produce",
    "partitioner",
    "worker",
    "aggregator",
    "export",
    "restore",
    "erase",
    "resize",
)


def main() -> None:
    # Our matrix products are small, and between them BLAS's threads spin on the kernels' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(
        help="Keeps a CP tensor decomposition of an event stream current.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in [name for name in COMMANDS if [name] == sys.argv[1:2]] or COMMANDS:
        app.add_typer(import_module(f"{__package__}.{name}").app)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Ids may be in any script, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tensortide")
    except TensortideError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; the ids, the model and the largest window must fit in it")
