"""Steps for the parts in `schema.ranking`."""

import numpy as np

from tensortide.state.factor import true_rows
from tensortide.state.state import State
from tensortide.state.table import Table

_RANK, _HALF_LIVES = 32, (0.5, 2, 8, 48, 400, np.inf)
_POWER_STEPS, _MOST_PAIRS = 3, 2**21
# About what the solver's own vectors have, beside those of a singular value decomposition.
_GAIN = 4.0


def start_from_seen_pairs(state: State) -> None:
    """Format 1 listed each pair of rows once, oldest first, and kept nothing else about it.

    The pairs are taken to have come evenly over the windows, each once and with every third id.
    """
    records = {
        tuple(map(int, name.removeprefix("seen/").split("-"))): state.tables.pop(name).data
        for name in sorted(state.tables)
        if name.startswith("seen/")
    }
    if not any(map(len, records.values())):
        return
    starts = state.tables["windows/positions"]
    positions = np.sort(starts.data[:, 0])
    positions = np.append(np.arange(-starts.first, 0) + positions[0], positions)
    newest, kinds = int(positions[-1]), len({mode for pair in records for mode in pair}) - 2
    state.meta["ranking"] = {
        "first": int(positions[0]),
        "newest": newest,
        "value_sums": [0.0, 0.0, 0.0],
    }
    for modes, pairs in records.items():
        times = positions[(np.arange(1, len(pairs) + 1) * len(positions) - 1) // len(pairs)]
        sizes = [len(state.ids[mode]) for mode in modes]
        both = _vectors(pairs[-_MOST_PAIRS:], sizes, _factor(state, modes[1]))
        for side, vectors in enumerate(both):
            name, rows = f"{modes[side]}-{modes[1 - side]}", pairs[:, side]
            slots, log = _histories(rows, pairs[:, 1 - side], times, sizes[side], kinds)
            slots = np.hstack([slots, _activity(rows, times, sizes[side])])
            state.tables[f"history/{name}/slots"] = Table.of(slots)
            state.tables[f"history/{name}/log"] = Table.of(log)
            state.meta[f"history/{name}/used"] = len(log)
            state.tables[f"ranking/{name}/vectors"] = Table.of(vectors)
            state.arrays[f"ranking/{name}/gram"] = vectors.T.astype(float) @ vectors


def _histories(
    rows: np.ndarray, partners: np.ndarray, times: np.ndarray, size: int, kinds: int
) -> tuple[np.ndarray, np.ndarray]:
    """One run for each row. None counts as solved, so each is solved at its next event."""
    lengths, order = np.bincount(rows, minlength=size), rows.argsort(kind="stable")
    owners, width = np.flatnonzero(lengths), 3 + kinds
    counts = lengths[owners]
    sizes = (counts * width + 7) // 4
    starts = sizes.cumsum() - sizes
    log = np.zeros((sizes.sum(), 4), np.int32)
    log[starts, 1], log[starts, 2] = owners, 4 * counts + 1
    places = (4 * starts + 4 - width * (counts.cumsum() - counts)).repeat(counts)
    places += width * np.arange(len(rows))
    no_value = np.float32(np.nan).view(np.int32)
    for column, words in enumerate([partners[order], *[-1] * kinds, no_value, times[order]]):
        log.ravel()[places + column] = words
    slots, zeros = np.zeros((size, 8), np.int32), 0 * counts
    all_new = zeros + np.float32(1).view(np.int32)
    fields = starts, starts, zeros + 1, counts, counts, zeros, all_new, counts
    slots[owners] = np.column_stack(fields)
    return slots, log


def _activity(rows: np.ndarray, times: np.ndarray, size: int) -> np.ndarray:
    last, first = np.full(size, times[0]), np.full(size, times[-1])
    np.maximum.at(last, rows, times)
    np.minimum.at(first, rows, times)
    counts = [np.bincount(rows, np.exp2((times - last[rows]) / h), size) for h in _HALF_LIVES]
    stamps = np.column_stack([last, first]).astype(np.int32)
    return np.hstack([np.column_stack(counts).astype(np.float32).view(np.int32), stamps])


def _factor(state: State, mode: int) -> np.ndarray:
    name = f"factor/{mode}"
    carries, transform = state.arrays[f"{name}/carries"], state.arrays[f"{name}/transform"]
    return true_rows(state.tables[name].data, carries, transform)[:, :_RANK]


def _vectors(pairs: np.ndarray, sizes: list[int], factor: np.ndarray) -> list[np.ndarray]:
    """The pairs' leading singular vectors, by a few power steps from the second mode's factor."""
    from scipy.sparse import csr_array

    matrix = csr_array((np.ones(len(pairs), np.float32), tuple(pairs.T)), shape=tuple(sizes))
    basis = np.random.default_rng(0).standard_normal((sizes[1], _RANK), np.float32)
    basis /= 10 * np.sqrt(sizes[1])
    basis[:, : factor.shape[1]] += factor / (np.linalg.norm(factor, axis=0) + 1e-30)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    left, values, right = np.linalg.svd(matrix @ basis, full_matrices=False)
    # As the solver's ridge does, this takes most from the components that are only noise.
    values -= values[len(values) // 2] / 2 + values[-1] / 2
    values = np.maximum(values, 0)
    scales, padding = np.sqrt(_GAIN * values), ((0, 0), (0, _RANK - len(values)))
    both = (np.pad(vectors * scales, padding) for vectors in (left, basis @ right.T))
    return [np.ascontiguousarray(vectors, np.float32) for vectors in both]
