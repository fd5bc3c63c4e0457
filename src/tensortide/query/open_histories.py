"""Open events as entries of their ids' histories."""

from collections.abc import Sequence

import numpy as np

from tensortide.query.timeline import Timeline
from tensortide.query.view import View
from tensortide.ranking.features import kind_bits, scaled_values
from tensortide.state.history import LAST, make_entries
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.ranking import EXTENT


def with_open_events(
    view: View,
    modes: tuple[int, int],
    names: Sequence[str],
    rows: np.ndarray,
    stored: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The owners and entries that `stored` has for these ids, and those of their open events.

    To an id that has any, all open windows are one more window, as `recent` is.
    """
    cells: dict[tuple[int, int, tuple[str, ...]], float] = {}
    is_sum = view.settings.merge == "sum"
    for event in view.open_events.of_ids(modes[0], names):
        cell = event[:3]
        cells[cell] = event.value + (cells.get(cell, 0) if is_sum else 0)
    if not cells:
        return stored
    places, windows, ids = zip(*cells, strict=True)
    columns, owners = list(map(list, zip(*ids, strict=True))), np.array(places)
    partners, kinds = view.find(modes[1], columns[modes[1]]), []
    for mode in view.cached("seen modes", lambda: EVENTS.get(view.state).seen_modes):
        if mode not in modes:
            found = view.find(mode, columns[mode])
            kinds.append(np.where(found < 0, 0, kind_bits(np.maximum(found, 0))))
    is_kept = (partners >= 0) & ~view.is_learnt_since(modes, rows[owners], partners)

    timeline, starts = Timeline.of(view), np.array(windows)
    ages = np.zeros(len(starts), np.int64)
    if (is_late := starts < timeline.now).any():
        calendar = timeline.calendar
        ages[is_late] = calendar.position(timeline.now) - calendar.positions(starts[is_late])
    values = scaled_values(np.array(list(cells.values())))
    added = make_entries([partners], EXTENT.get(view.state).newest + 1 - ages, values, kinds)
    has_moved_on = np.zeros(len(names), np.int32)
    has_moved_on[owners[is_kept & ~is_late]] = 1
    owners, entries = np.append(stored[0], owners[is_kept]), np.vstack([stored[1], added[is_kept]])
    entries[:, LAST] -= has_moved_on[owners]
    return owners, entries
