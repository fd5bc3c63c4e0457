"""Each component by its weight, its leading ids and its course in time."""

import msgspec
import numpy as np

from tensortide.core.selection import largest
from tensortide.query.timeline import Timeline
from tensortide.query.view import View
from tensortide.state import State


class Component(msgspec.Struct):
    """One pattern, which is one column of every factor."""

    index: int
    """Its column in the factors."""
    weight: float
    """Over the retained windows: with non-negative factors its sum, which for counts is its
    number of events, and otherwise its norm."""
    top: dict[str, list[tuple[str, float]]]
    """For each mode but time, ids and their entries in a column of sum 1, or else of norm 1."""
    profile: np.ndarray
    """Its size in each window."""


class Components(msgspec.Struct):
    """The patterns that a model has found, from `Client.components`."""

    windows: list[str]
    """The name of each retained window, oldest first."""
    starts: np.ndarray
    """Their starts, in Unix microseconds or in time steps."""
    components: list[Component]
    """Heaviest first. Columns that the solver has left at zero are not listed."""


def component_weights(state: State) -> np.ndarray:
    """By index. Reads every row."""
    view = View(state)
    weights = np.zeros(view.factor(0).rank)
    for component in find_components(view, 1).components:
        weights[component.index] = component.weight
    return weights


def find_components(view: View, k: int = 10) -> Components:
    timeline = Timeline.of(view)
    factors = [view.columns(mode) for mode in range(view.time_mode)]
    # Rounding in a transform may leave an entry a trace below zero.
    signed = any(f.min() < -1e-6 * f.max() for f in (*factors, timeline.rows))
    order = 2 if signed else 1
    components = []
    for index, profile in enumerate(timeline.rows.T):
        leading = {}
        for mode, columns in enumerate(factors):
            column = columns[index].astype(np.float64)
            # The sign is free in each mode; time takes it, so that the leading id is positive.
            scale = np.linalg.norm(column, order) * (1 if column.max() >= -column.min() else -1)
            rows = largest(np.abs(column), k)
            rows = rows[column[rows] != 0]
            entries = (column[rows] / scale).tolist()
            leading[view.names[mode]] = list(zip(view.ids(mode, rows), entries, strict=True))
            profile = profile * scale
        if weight := float(np.linalg.norm(profile, order)):
            components.append(Component(index, weight, leading, profile))
    components.sort(key=lambda component: -component.weight)
    return Components(timeline.labels(), timeline.starts, components)
