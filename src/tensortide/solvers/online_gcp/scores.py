"""OnlineGCP's local and global loss: for one time step, Σ f(x, m) divided by ‖X‖²."""

import numpy as np
from numpy.typing import ArrayLike

from tensortide.backends.cpu import CpuBackend
from tensortide.errors import InputError
from tensortide.kernels.rows import padded
from tensortide.solvers.online_gcp.active_rows import ActiveRows, RowSelection, select_rows
from tensortide.solvers.online_gcp.objective import Sampler
from tensortide.state.decomposition import Decomposition, as_coords
from tensortide.state.schema.gcp import LOCAL_LOSS, TIME_RECORDS
from tensortide.tensor.checks import as_values
from tensortide.tensor.entries import Entries, gather_entries


def local_losses(model: Decomposition) -> np.ndarray:
    """For each time row retained, the loss under the factors of its own time."""
    records = TIME_RECORDS.find(model.state)
    if records is None:
        raise InputError('only a model fitted by solver "online-gcp" records local losses')
    return records.data[:, LOCAL_LOSS].copy()


def global_losses(model: Decomposition, coords: ArrayLike, values: ArrayLike) -> np.ndarray:
    """For each time step that these cells give whole, in order, the loss under today's factors."""
    settings = model.settings
    cells = as_coords(coords, model.order)
    numbers = as_values(settings.loss, values, len(cells))
    if not len(cells):
        return np.empty(0)
    entries = gather_entries(cells, numbers, settings.merge, settings.dtype)
    *ids, steps = entries.rows
    selections = []
    for mode, touched in enumerate(ids):
        known = np.flatnonzero(model.factor(mode).table.data[:, -1])
        selections.append(select_rows(touched, ~np.isin(touched, known), known, 0.5))
    whole = np.ones(len(steps), bool)
    selections.append(RowSelection(steps, ~whole, len(steps)))
    rows = [padded(model.rows(n, s.rows), settings.dtype) for n, s in enumerate(selections)]
    active, rng = ActiveRows(selections, rows), np.random.default_rng(settings.seed)
    sampler = Sampler(settings, entries, active, whole, CpuBackend(), rng)
    return per_squared_norm(sampler.losses(), entries)


def per_squared_norm(slice_losses: np.ndarray, entries: Entries) -> np.ndarray:
    """A time slice of nothing but zeros keeps its loss as it is."""
    norms = np.bincount(entries.cells[:, -1], np.square(entries.values, dtype=np.float64))
    return slice_losses / np.where(norms > 0, norms, 1)
