"""Predicting, then learning, a window at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from tensortide.config.root import Config
from tensortide.core.losses import LOSSES, Domain
from tensortide.errors import InputError
from tensortide.evaluation.baselines import Baselines
from tensortide.evaluation.questions import Questions, given_cells, known_cells
from tensortide.evaluation.rankings import RankingJudge, RankingScores
from tensortide.evaluation.scores import SCORES, Kind, kind_of, score
from tensortide.evaluation.seasonal import SeasonalBaselines
from tensortide.forecast.cells import Blends
from tensortide.ingest.events.batch import ByWindow
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.query.prediction import Cells
from tensortide.query.view import View
from tensortide.stream import Stream

# Where absent cells are zero, scoring a window costs far more than learning it.
_MOST_WINDOWS = 200
# Tracked cells keep the weights of their rules for so many scored windows.
_WINDOWS_PER_BLEND = 16


class Result(msgspec.Struct):
    name: str
    scores: dict[str, float | None]
    rank: int | None = None
    loss: str | None = None


class Evaluation(msgspec.Struct):
    kind: Kind
    windows: int
    scored_windows: int
    scored_entries: int
    unscored_entries: int
    """Those with a new id, where absent cells are zero."""
    best: str
    models: list[Result]
    baselines: list[Result]
    rankings: RankingScores | None
    """None unless two modes are recorded, and a known id of one recurs."""


def strictest(configs: Sequence[Config]) -> Config:
    """The one to read events with, so that every model can take them."""
    domains = [LOSSES[config.settings.loss].domain for config in configs]
    if {"binary", "positive"} <= set(domains):
        raise InputError("bernoulli takes 0 and 1 and gamma and beta take no 0; score them apart")
    return configs[domains.index(min(domains, key=get_args(Domain).index))]


def evaluate(
    configs: Sequence[Config], events: ByWindow, advance: Callable[[int], None] = lambda _: None
) -> Evaluation:
    """Score models that differ only in [model] on the later half of the windows.

    `advance` is told of the events that each model has learnt.
    """
    shared = strictest(configs)
    indexer, missing = Indexer(shared, keep_all=True), shared.settings.missing
    windows = [indexer.index(part) for _, part in events.by_window()]
    if len(windows) < 2:
        raise InputError("all events fall in one window, so none can be predicted from another")

    rng, later = np.random.default_rng(0), np.arange(len(windows) // 2, len(windows))
    if missing == "zero" and len(later) > _MOST_WINDOWS:
        later = rng.choice(later, _MOST_WINDOWS, replace=False)
    questions, guesses, unscored = _ask(windows, set(later.tolist()), shared, rng)
    scored = sum(windows[step].entries.nnz for step in questions) - unscored
    if not scored:
        raise InputError("every event of the later windows has a new id, so none can be predicted")
    _, values, weights = map(np.concatenate, zip(*questions.values(), strict=True))
    kind = kind_of(values, missing, [config.settings.loss for config in configs])

    models: list[Result] = []
    judge = RankingJudge(shared, windows, sorted(questions))
    for config in configs:
        rank, loss = config.settings.rank, config.settings.loss
        # Rankings do not depend on the rank or the loss, so only the first model learns them.
        predictions = _predict_then_learn(
            config, windows, questions, None if models else judge, advance
        )
        scores = score(kind, values, predictions, weights)
        models.append(Result(f"{loss}, rank {rank}", scores, rank, loss))
    baselines = [
        Result(name, score(kind, values, np.concatenate(parts), weights))
        for name, parts in guesses.items()
    ]
    best = min(baselines + models, key=lambda result: result.scores[SCORES[kind][0]] or 0)
    return Evaluation(
        kind,
        len(windows),
        len(questions),
        scored,
        unscored,
        best.name,
        models,
        baselines,
        judge.scores(),
    )


def _ask(
    windows: list[Window], scored: set[int], config: Config, rng: np.random.Generator
) -> tuple[dict[int, Questions], dict[str, list[np.ndarray]], int]:
    """The questions by window, each baseline's answers, and how many entries are left out."""
    batches = [window.entries.fetch() for window in windows]
    baselines = Baselines(batches, config.settings.missing)
    starts = [window.new_starts[0] for window in windows]
    seasonal = SeasonalBaselines(config.events.calendar(), starts, batches)
    questions, guesses, unscored = {}, defaultdict(list), 0
    for step, entries in enumerate(batches):
        if step in scored:
            if baselines.missing == "zero":
                questions[step] = known_cells(entries, baselines, rng)
                unscored += int((entries.coords()[:, :-1] >= baselines.shape).any(axis=1).sum())
            else:
                questions[step] = given_cells(entries)
            plain = baselines.baselines(ids := questions[step].ids)
            absent = np.zeros(len(ids)) if baselines.missing == "zero" else plain["last value"]
            for name, guess in (plain | seasonal.baselines(step, ids, absent)).items():
                guesses[name].append(guess)
        baselines.add(entries)
    return questions, guesses, unscored


def _predict_then_learn(
    config: Config,
    windows: list[Window],
    questions: dict[int, Questions],
    judge: RankingJudge | None,
    advance: Callable[[int], None],
) -> np.ndarray:
    if judge is None:
        config = replace(config, events=replace(config.events, seen=[]))
    # The questions and the baselines need every id to keep its row.
    stream = Stream(replace(config, events=replace(config.events, expire={})))
    predictions: list[np.ndarray] = []
    blends: Blends = {}
    for step, window in enumerate(windows):
        if step in questions:
            if len(predictions) % _WINDOWS_PER_BLEND == 0:
                blends.clear()
            predictions.append(_predict(View(stream.state), questions[step].ids, window, blends))
        if judge:
            judge.meet(step, stream.state)
        stream.apply(window)
        advance(window.events)
    return np.concatenate(predictions)


def _predict(view: View, ids: np.ndarray, window: Window, blends: Blends) -> np.ndarray:
    """As a query would, before the window is learnt."""
    if not len(ids):
        return np.empty(0)
    cells = Cells(view, {})
    cells.starts = np.array(window.new_starts)
    rows = np.where(ids < view.shape[:-1], ids, -1)
    return cells.with_rows(dict(enumerate(rows.T))).predict(blends=blends).values
