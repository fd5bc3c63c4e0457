"""The arrays of numpy, scipy, pandas, pyttb and pydata's sparse as cells and their values."""

from typing import Any, NamedTuple

import numpy as np

from tensortide.core.settings import Missing
from tensortide.errors import InputError


class ListedCells(NamedTuple):
    coords: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...] = ()
    """That of a whole tensor."""


def as_cells(data: Any, values: Any, missing: Missing) -> ListedCells:
    """From coords and values, or from a tensor alone. Masked cells are left out."""
    if values is not None:
        return _listed(data, values)
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 2:
        return _listed(*data)
    shape = tuple(map(int, getattr(data, "shape", ())))
    if hasattr(data, "tocoo"):
        sparse = data.tocoo()
        return ListedCells(np.column_stack(sparse.coords), sparse.data, shape)
    if isinstance(getattr(data, "subs", None), np.ndarray):
        return _listed(data.subs, data.vals)._replace(shape=shape)
    if hasattr(data, "todense") and hasattr(data, "coords"):
        return ListedCells(data.coords.T, data.data, shape)
    dense = plain_array(data.data if hasattr(data, "to_sptensor") else data)
    if len(shape) < 2 or dense.dtype.kind not in "biuf":
        raise InputError("partial_fit takes coords and values, or a sparse or dense tensor")
    given = ~np.isnan(dense) if missing == "unknown" else dense != 0
    if np.ma.isMaskedArray(data):
        given &= ~np.ma.getmaskarray(data)
    return ListedCells(np.argwhere(given), dense[given], shape)


def plain_array(data: Any) -> np.ndarray:
    """pandas' nullable numbers become float64, with NaN for NA."""
    if hasattr(data, "isna") and hasattr(data, "dtypes"):
        dtypes = data.dtypes if data.ndim == 2 else [data.dtypes]
        if all(d.kind in "biuf" for d in dtypes) and not all(
            isinstance(d, np.dtype) for d in dtypes
        ):
            return data.to_numpy(np.float64, na_value=np.nan)
    try:
        return np.asarray(data)
    except ValueError:
        raise InputError("the rows of an array must have one length") from None


def _listed(coords: Any, values: Any) -> ListedCells:
    cells, numbers = plain_array(coords), plain_array(values)
    if numbers.ndim == 2 and numbers.shape[1] <= 1:
        numbers = numbers.ravel()
    masks = [np.ma.getmaskarray(a) for a in (coords, values) if np.ma.is_masked(a)]
    if masks and cells.ndim == 2 and numbers.shape == (len(cells),):
        masked = np.any([mask.reshape(len(cells), -1).any(axis=1) for mask in masks], axis=0)
        cells, numbers = cells[~masked], numbers[~masked]
    return ListedCells(cells, numbers)
