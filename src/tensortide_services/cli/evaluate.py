"""`tensortide evaluate`: which rank and loss predict a file best."""

from itertools import product
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from tensortide.errors import InputError
from tensortide_services.cli.file_options import Source, with_file_options
from tensortide_services.cli.output import JsonOption, print_json, print_table
from tensortide_services.cli.progress import progress_bar

if TYPE_CHECKING:
    from tensortide.evaluation.run import Evaluation

app = typer.Typer()

_HEADINGS = {"rmse": "RMSE", "mae": "MAE", "log_loss": "log loss", "auc": "AUC (more is better)"}


@app.command()
@with_file_options
def evaluate(
    source: Source,
    as_json: JsonOption = False,
    rank: Annotated[list[str] | None, typer.Option(help="One or several, such as 4,8,16.")] = None,
    loss: Annotated[
        list[str] | None, typer.Option(help="One or several of those that fit takes.")
    ] = None,
    solver: Annotated[str | None, typer.Option(help="As for fit.")] = None,
    half_life: Annotated[float | None, typer.Option(help="As for fit.")] = None,
    seed: Annotated[int | None, typer.Option(help="As for fit.")] = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Judge the anomaly scores by this true/false column."),
    ] = None,
    least_labelled: Annotated[
        int, typer.Option(min=1, help="How many labelled events make a window an anomaly.")
    ] = 1,
) -> None:
    """Score ranks and losses on a file, by predicting each window before learning it."""
    losses: list[str | None] = [*_listed(loss)] or [None]
    ranks: list[int | None] = [*_ranks(rank)] or [None]
    configs = [
        source.config(rank=size, loss=name, solver=solver, half_life=half_life, seed=seed)
        for name, size in product(losses, ranks)
    ]
    if labels:
        from tensortide_services.cli.evaluate_labels import evaluate_labels

        return evaluate_labels(source, configs, labels, least_labelled, as_json)

    from tensortide.evaluation import run

    found = source.read(run.strictest(configs))
    with progress_bar("Scoring", len(found.events) * len(configs)) as advance:
        evaluation = run.evaluate(configs, found.events, advance)
    if as_json:
        counts = {"events": len(found.events), "rejected": found.rejected}
        print_json(counts | msgspec.structs.asdict(evaluation))
    else:
        _print(evaluation)


def _listed(options: list[str] | None) -> list[str]:
    """An option may be repeated, and each may hold a list."""
    return list(dict.fromkeys(part.strip() for text in options or () for part in text.split(",")))


def _ranks(options: list[str] | None) -> list[int]:
    try:
        return [int(text) for text in _listed(options)]
    except ValueError:
        raise InputError("--rank takes whole numbers, such as 8 or 4,8,16") from None


def _print(evaluation: "Evaluation") -> None:
    results = evaluation.models + evaluation.baselines
    print_table(
        ["", *(_HEADINGS.get(name, name) for name in results[0].scores), ""],
        [
            [
                result.name if result.rank else f"baseline: {result.name}",
                *result.scores.values(),
                "best" if result.name == evaluation.best else "",
            ]
            for result in results
        ],
        f"{evaluation.scored_entries:,} entries in {evaluation.scored_windows:,} of "
        f"{evaluation.windows:,} windows, each predicted before it was learnt",
    )
    if evaluation.unscored_entries:
        typer.echo(f"{evaluation.unscored_entries:,} more had a new id and are not scored.")
    if found := evaluation.rankings:
        typer.echo()
        print_table(
            [found.ranked, "", "cases", "NDCG", "recall", "coverage"],
            (msgspec.structs.astuple(row) for row in found.results),
            f"The top {found.k} for each {found.given}; more is better",
        )
