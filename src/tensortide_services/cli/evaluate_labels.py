"""`tensortide evaluate --labels`: how well the anomaly scores find labelled events."""

import msgspec
import numpy as np
import polars as pl

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.evaluation.labels import compare_with_labels, score_stream
from tensortide_services.cli.file_options import Source
from tensortide_services.cli.output import print_json, print_table
from tensortide_services.cli.progress import progress_bar

_WORDS = dict.fromkeys(["true", "yes", "1", "1.0"], 1.0) | dict.fromkeys(
    ["false", "no", "0", "0.0"], 0.0
)


def evaluate_labels(
    source: Source, configs: list[Config], column: str, least: int, as_json: bool
) -> None:
    if len(configs) > 1:
        raise InputError("--labels takes one rank and one loss")
    config = configs[0]
    if column in (*config.events.modes, config.events.value, config.events.time):
        raise InputError(f"the scores must not be made from the labels, {column!r}")
    labels, found = _read_labels(source, config, column), source.read(config)
    with progress_bar("Scoring", len(found.events)) as advance:
        scored = score_stream(config, found.events, found.rows, advance=advance)
    evaluation = compare_with_labels(scored, labels, least)
    if as_json:
        counts = {"events": len(found.events), "rejected": found.rejected}
        return print_json(counts | msgspec.structs.asdict(evaluation))
    print_table(
        ["of", "by", "AUC", "average precision", "alerts", "precision", "recall"],
        map(msgspec.structs.astuple, evaluation.results),
        f"{evaluation.labelled_events:,} of {len(found.events):,} events and "
        f"{evaluation.labelled_windows:,} of {evaluation.windows:,} windows are labelled",
    )


def _read_labels(source: Source, config: Config, column: str) -> np.ndarray:
    """For each input row; NaN where it has none. The column is read as if it held ids."""
    events = msgspec.structs.replace(
        config.events, modes=[column], value=None, missing=None, seen=None
    )
    found = source.opened.read(Config(config.name, events))
    labels = np.full(found.rows, np.nan)
    for _, part in found.events.by_window():
        words = part.ids[0].texts().str.to_lowercase()
        numbers = words.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
        if numbers.has_nulls():
            word = words.filter(numbers.is_null())[0]
            raise InputError(f"a label is true or false, 1 or 0, yes or no; {column} has {word!r}")
        np.fmax.at(labels, part.sources, numbers.to_numpy())
    return labels
