"""`tensortide query`: a command for each question that `Client` answers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tensortide.errors import InputError
from tensortide_services.cli.output import (
    ConfigOption,
    JsonOption,
    ModelOption,
    check_writable,
    print_fields,
    print_json,
    print_status,
    print_table,
    printable,
    sparkline,
)

if TYPE_CHECKING:
    from tensortide.client import Client
    from tensortide.query.ranking import Ranking

app = typer.Typer()
query = typer.Typer(no_args_is_help=True)
app.add_typer(query, name="query", help="Ask a served or saved model, by your own ids.")

ModeArgument = Annotated[str, typer.Argument(help="A mode, as the configuration names it.")]
GivenArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[MODE=ID]...", help="Time is now unless it is given.")
]
CauseArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[MODE=ID]...", help="Only those that name this id.")
]
SinceOption = Annotated[str | None, typer.Option(help="From the window that holds this time.")]
UntilOption = Annotated[str | None, typer.Option(help="Up to the window that holds this time.")]
KOption = Annotated[int, typer.Option("-k", "--k", min=1, help="How many to list.")]
AllowOption = Annotated[list[str] | None, typer.Option(help="List only this id. Repeatable.")]
ByOption = Annotated[
    Literal["blend", "predict"], typer.Option(help="predict goes by the predicted values alone.")
]
DenyOption = Annotated[list[str] | None, typer.Option(help="Never list this id. Repeatable.")]


@query.command()
def status(
    config: ConfigOption = None, model: ModelOption = None, json: JsonOption = False
) -> None:
    """Counts, shape and settings."""
    print_status(_open(config, model).status(), json)


@query.command()
def factor(
    mode: ModeArgument,
    ids: Annotated[list[str] | None, typer.Argument(help="Without any, all of the mode's.")] = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """Factor rows by id."""
    client = _open(config, model)
    ids, rows = (ids, client.rows(mode, ids)) if ids else client.factor(mode)
    if json:
        return print_json({"ids": ids, "rows": rows})
    # A row is too wide for a table, and a mode too long.
    for id, row in zip(ids, rows, strict=True):
        print(printable(id), *(f"{entry:.6g}" for entry in row.tolist()), sep="\t")


@query.command()
def predict(
    given: GivenArgument = None,
    cells: Annotated[
        Path | None, typer.Option(help="A CSV file with a column for each mode that is not given.")
    ] = None,
    time_format: Annotated[str | None, typer.Option(help="Of that file, such as %d/%m/%Y.")] = None,
    interval: Annotated[
        float | None, typer.Option(help="Add the range that holds this share, such as 0.9.")
    ] = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """Expected values. Repeat a mode, or give a file, for several cells."""
    client = _open(config, model)
    columns = _columns(given)
    if cells:
        from tensortide.query.cell_lists import read_cells

        columns |= read_cells(cells, client.status(), list(columns), time_format)
    prediction = client.predict(columns, interval)
    if json:
        return print_json(prediction)
    low, high = prediction.low, prediction.high
    ends = {} if low is None or high is None else {"low": low, "high": high}
    rows = (
        [
            *(column[cell % len(column)] for column in columns.values()),
            value,
            *(float(end[cell]) for end in ends.values()),
            [mode for mode, mask in prediction.unknown.items() if mask[cell]],
        ]
        for cell, value in enumerate(prediction.values.tolist())
    )
    print_table([*columns, "predicted", *ends, "fallback for" if prediction.unknown else ""], rows)


@query.command()
def top(
    mode: ModeArgument,
    given: GivenArgument = None,
    k: KOption = 10,
    allow: AllowOption = None,
    deny: DenyOption = None,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Leave out what the given id has seen.")
    ] = False,
    seen_by: Annotated[
        str | None, typer.Option(metavar="MODE", help="The same, if several ids are given.")
    ] = None,
    seen_with: Annotated[
        list[str] | None,
        typer.Option(metavar="MODE=ID", help="Count only such events as seen. Repeatable."),
    ] = None,
    recent: Annotated[
        list[str] | None, typer.Option(help="An id that the given one has just had. Repeatable.")
    ] = None,
    by: ByOption = "blend",
    for_each: Annotated[
        str | None, typer.Option(metavar="MODE", help="Rank for every id of this mode.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The .parquet or .csv file that --for-each writes.")
    ] = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """The ids of one mode that are most likely to occur next with the given ids."""
    options: dict[str, Any] = {"allow": allow, "deny": deny or (), "by": by}
    options |= {"seen_with": _columns(seen_with), "exclude_seen": seen_by or exclude_seen}
    if for_each is None and out is None:
        ranking = _open(config, model).top(mode, _columns(given), k, recent=recent or (), **options)
        return _print_ranking(mode, ranking, json)
    if for_each is None or out is None or out.suffix not in (".parquet", ".csv"):
        raise InputError("--for-each MODE goes with --out, which names a .parquet or .csv file")
    if recent or seen_by not in (None, for_each):
        raise InputError("--for-each takes no --recent, and leaves out only what its own ids saw")
    check_writable(out, config, model)
    from tensortide_services.cli.ranking_files import write_rankings

    found = _open(config, model).top_each(mode, for_each, None, k, given=_columns(given), **options)
    written = {"rankings": len(found.given), "rows": write_rankings(found, for_each, mode, out)}
    print_json(written) if json else print_fields(written)


@query.command()
def vectors(
    mode: ModeArgument,
    for_each: Annotated[str, typer.Option(metavar="MODE", help="The mode of the ids that ask.")],
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """Vectors for an inner-product index, whose products are the scores of top."""
    if out.suffix != ".parquet":
        raise InputError("vectors are written as Parquet, so --out names a .parquet file")
    check_writable(out, config, model)
    from tensortide_services.cli.ranking_files import write_vectors

    found = _open(config, model).vectors(mode, for_each)
    write_vectors(found, for_each, mode, out)
    written = {"vectors": len(found.ids), "queries": len(found.given)}
    print_json(written) if json else print_fields(written)


@query.command()
def similar(
    mode: ModeArgument,
    id: str,
    k: KOption = 10,
    allow: AllowOption = None,
    deny: DenyOption = None,
    by: ByOption = "blend",
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """The ids that behave most like one id."""
    ranking = _open(config, model).similar(mode, id, k, allow=allow, deny=deny or (), by=by)
    _print_ranking(mode, ranking, json)


@query.command()
def components(
    k: KOption = 5, config: ConfigOption = None, model: ModelOption = None, json: JsonOption = False
) -> None:
    """Each component's weight, leading ids and course in time."""
    client = _open(config, model)
    found = client.components(k)
    if json:
        return print_json(found)
    rows = (
        [
            c.index,
            c.weight,
            *([id for id, _ in ids] for ids in c.top.values()),
            sparkline(c.profile),
        ]
        for c in found.components
    )
    span = f"{found.windows[0]} to {found.windows[-1]}"
    print_table(["component", "weight", *client.status().modes], rows, title=span)


@query.command()
def anomalies(
    ids: CauseArgument = None,
    k: KOption = 10,
    min_score: Annotated[float, typer.Option(help="Leave out windows that score less.")] = 0.0,
    since: SinceOption = None,
    until: UntilOption = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """The most unusual windows, and the ids that explain them."""
    found = _open(config, model).anomalies(
        k, min_score, since=since, until=until, ids=_columns(ids)
    )
    if json:
        return print_json(found)
    rows = (
        [
            a.window + " (open)" * a.provisional,
            a.score,
            a.kind,
            a.observed,
            a.expected,
            _causes(a.ids),
        ]
        for a in found
    )
    print_table(["window", "score", "kind", "observed", "expected", "ids"], rows)


@query.command()
def incidents(
    ids: CauseArgument = None,
    k: KOption = 100,
    only_open: Annotated[bool, typer.Option("--open", help="Leave out those that ended.")] = False,
    since: SinceOption = None,
    until: UntilOption = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    json: JsonOption = False,
) -> None:
    """Runs of alerts with the same causes, latest first."""
    found = _open(config, model).incidents(
        k, since=since, until=until, ids=_columns(ids), only_open=only_open
    )
    if json:
        return print_json(found)
    if not found:
        return typer.echo("No incidents.")
    rows = (
        [
            i.first_window,
            "open" if i.open else i.last_window,
            i.alerts,
            i.score,
            i.kind,
            _causes(i.ids),
        ]
        for i in found
    )
    print_table(["from", "to", "alerts", "peak", "kind", "ids"], rows)


def _causes(ids: list[Any]) -> list[str]:
    return [f"{cause.mode}={cause.id}" for cause in ids[:3]]


def _open(config: Path | None, model: Path | None) -> "Client":
    from tensortide_services.cli.opening import open_client

    return open_client(config, model)


def _columns(pairs: list[str] | None) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for pair in pairs or ():
        mode, equals, id = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} is not of the form MODE=ID")
        columns.setdefault(mode, []).append(id)
    return columns


def _print_ranking(mode: str, ranking: "Ranking", json: bool) -> None:
    if json:
        return print_json(ranking)
    if not ranking.ids:
        return typer.echo(f"No {printable(mode)} is left to list.")
    unknown = " and ".join(ranking.unknown)
    title = f"Fallback: the model has not seen this {unknown}" if unknown else None
    print_table(
        [mode, ranking.measure], zip(ranking.ids, ranking.scores.tolist(), strict=True), title
    )
