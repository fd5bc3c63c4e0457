"""How well anomaly scores find labelled events, beside simply counting each window's events."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from tensortide.anomalies.layout import ALERT_SCORE, SCORE
from tensortide.config.root import Config
from tensortide.evaluation.scores import auc
from tensortide.ingest.events.batch import ByWindow
from tensortide.state.schema.anomalies import SCORES
from tensortide.stream import fit_events


class ScoredRows(NamedTuple):
    windows: np.ndarray
    """For each input row, the number of its window, or -1."""
    window_scores: np.ndarray
    scores: np.ndarray | None
    """For each input row."""


class Separation(msgspec.Struct):
    """A measure is None if nothing, or everything, is labelled."""

    of: Literal["events", "windows"]
    name: str
    auc: float | None
    average_precision: float | None
    alerts: int | None = None
    alert_precision: float | None = None
    alert_recall: float | None = None


class LabelEvaluation(msgspec.Struct):
    labelled_events: int
    windows: int
    labelled_windows: int
    results: list[Separation]


def score_stream(
    config: Config,
    events: ByWindow,
    rows: int,
    each_event: bool = True,
    advance: Callable[[int], None] = lambda _: None,
) -> ScoredRows:
    scores, windows = np.full(rows, np.nan) if each_event else None, np.full(rows, -1, np.int32)
    stream = fit_events(config, events, advance, scores=scores)
    for number, (_, part) in enumerate(events.by_window()):
        windows[part.sources] = number
    return ScoredRows(windows, SCORES.get(stream.state).data[:, SCORE].clip(0), scores)


def compare_with_labels(scored: ScoredRows, labels: np.ndarray, least: int = 1) -> LabelEvaluation:
    """`labels` has 1, 0 or NaN for each row. A window is labelled if `least` of its rows are."""
    known, count = (scored.windows >= 0) & ~np.isnan(labels), len(scored.window_scores)
    sizes = np.bincount(scored.windows[scored.windows >= 0], minlength=count)
    windows, is_labelled = scored.windows[known], labels[known] > 0
    judged = np.bincount(windows, minlength=count) > 0
    of_windows = (np.bincount(windows, is_labelled, count) >= least)[judged]
    results = []
    if scored.scores is not None:
        results += [
            _with_alerts(scored.scores[known], is_labelled, "events"),
            separation(sizes[windows], is_labelled, "events", "the window's count"),
        ]
    results += [
        _with_alerts(scored.window_scores[judged], of_windows, "windows"),
        separation(sizes[judged], of_windows, "windows", "the window's count"),
    ]
    return LabelEvaluation(int(is_labelled.sum()), len(of_windows), int(of_windows.sum()), results)


def separation(
    scores: np.ndarray,
    labels: np.ndarray,
    of: Literal["events", "windows"] = "events",
    name: str = "score",
) -> Separation:
    if labels.all() or not labels.any():
        return Separation(of, name, None, None)
    ranks = np.unique(-scores.astype(np.float64), return_inverse=True)[1]
    hits = np.bincount(ranks, labels)
    precision = hits @ (hits.cumsum() / np.bincount(ranks).cumsum()) / hits.sum()
    return Separation(of, name, auc(labels, scores, np.ones(len(labels))), float(precision))


def _with_alerts(
    scores: np.ndarray, labels: np.ndarray, of: Literal["events", "windows"]
) -> Separation:
    result, alerts = separation(scores, labels, of), scores >= ALERT_SCORE
    result.alerts = int(alerts.sum())
    result.alert_precision = float(labels[alerts].mean()) if alerts.any() else None
    result.alert_recall = float(alerts[labels].mean()) if labels.any() else None
    return result
