"""`tensortide fit`: the services' computation on a file, in one process."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tensortide.errors import InputError
from tensortide_services.cli.file_options import Source, with_file_options
from tensortide_services.cli.output import JsonOption, check_writable, print_fields, print_json
from tensortide_services.cli.progress import progress_bar

app = typer.Typer()


def _model(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Model", show_default=False)


@app.command()
@with_file_options
def fit(
    source: Source,
    out: Annotated[Path | None, typer.Option(help="Save the model here, as .npz.")] = None,
    scores: Annotated[
        Path | None, typer.Option(help="Write each row's anomaly score here, as .parquet or .csv.")
    ] = None,
    as_json: JsonOption = False,
    rank: Annotated[int | None, _model("The number of components. Default: 16.")] = None,
    loss: Annotated[
        str | None,
        _model(
            "gaussian, poisson, poisson-log, bernoulli-odds, bernoulli-logit, gamma or beta. "
            "Default: gaussian with --value, poisson without."
        ),
    ] = None,
    solver: Annotated[str | None, _model("auto (default), implicit, dtd or online-gcp.")] = None,
    half_life: Annotated[float | None, _model("Windows until old data counts half.")] = None,
    forgetting: Annotated[float | None, _model("DTD's weight of the past. Default: 0.8.")] = None,
    max_iters: Annotated[int | None, _model("The most sweeps over one window.")] = None,
    tol: Annotated[float | None, _model("The gain below which sweeps stop.")] = None,
    dtype: Annotated[str | None, _model("float32 or float64. Default: float32.")] = None,
    seed: Annotated[int | None, _model("Of the random starts. Default: 0.")] = None,
    device: Annotated[str, _model("cpu or cuda. Default: cpu.")] = "cpu",
) -> None:
    """Decompose the events in a file, without servers."""
    config = source.config(
        rank=rank,
        loss=loss,
        solver=solver,
        half_life=half_life,
        forgetting=forgetting,
        max_iters=max_iters,
        tol=tol,
        dtype=dtype,
        seed=seed,
    )
    if out:
        check_writable(out, source.file, *(source.more_files or ()), source.config_file)
    if scores:
        if scores.suffix not in (".parquet", ".csv") or scores == out:
            raise InputError("--scores names a .parquet or .csv file of its own")
        inputs = source.file, *(source.more_files or ()), source.config_file
        check_writable(scores, *inputs, option="--scores")

    import numpy as np

    from tensortide.backends.devices import make_backend
    from tensortide.state.schema.events import WINDOWS
    from tensortide.stream import fit_events

    backend = make_backend(device)
    found = source.read(config)
    of_rows = np.full(found.rows, np.nan) if scores else None
    with progress_bar("Fitting", len(found.events)) as advance:
        stream = fit_events(config, found.events, advance, backend, of_rows)
    stream.count_rejected(found.rejected)
    if out:
        stream.model.save(out)
    if scores:
        _write_scores(of_rows, scores)

    calendar, starts = config.events.calendar(), WINDOWS.get(stream.state).data[:, 0]
    summary = {
        **{key: stream.counts[key] for key in ("events", "rejected", "windows")},
        **({"filtered": found.filtered} if found.filtered else {}),
        "first_window": calendar.label(starts[0]),
        "last_window": calendar.label(starts[-1]),
        "modes": [*config.events.modes, config.events.time],
        "shape": stream.model.shape,
        "rank": config.settings.rank,
        "loss": config.settings.loss,
    }
    if as_json:
        print_json(summary | {"skipped": [skipped._asdict() for skipped in found.skipped]})
    else:
        print_fields(summary | {"saved to": out or "nowhere; --out FILE keeps the model"})


def _write_scores(scores: Any, out: Path) -> None:
    """A row that holds no event has no score. CSV spells that NaN, as readers skip blank lines."""
    import polars as pl

    from tensortide.core.whole_file import replacing

    frame = pl.DataFrame({"score": scores})
    with replacing(out) as file:
        frame.write_csv(file) if out.suffix == ".csv" else frame.fill_nan(None).write_parquet(file)
