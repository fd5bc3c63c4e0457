"""Each id's usual share of a window, and how far it strays. A window writes only its own ids."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies.clock import Clock
from tensortide.anomalies.surprise import CLIP, keep_largest, root
from tensortide.kernels.jit import kernel
from tensortide.state import State

# So many of a mode's heaviest ids are checked even when a window lacks them.
_WATCHED = 32
# A profile is the window at which it was written, the id's variance and its decayed amount in
# each slot. A mode has one too, for all of its ids together.
_STAMP, _VARIANCE, _AMOUNTS = range(3)
# float32 counts exactly up to here.
_STAMPS = 2**24
_VARIANCE_RATE = 0.08


class Tally(NamedTuple):
    """One mode of a window, for the ids that were checked."""

    amounts: np.ndarray
    shares: np.ndarray
    spreads: np.ndarray
    """Of an amount's root."""
    deviations: np.ndarray
    """In spreads, from the id's share of the window's own total."""


class Shares:
    def __init__(self, state: State, mode: int, clock: Clock, grain: float) -> None:
        self._state, self._clock, self._grain, self._mode = state, clock, grain, mode
        self._name = f"anomalies/shares/{mode}"

    def checked(self, touched: np.ndarray) -> np.ndarray:
        """The touched rows, then the watched ones that are not among them."""
        watched = self._state.arrays.get(f"{self._name}/watched")
        return touched if watched is None else _append_missing(touched, watched)

    def learn(
        self, checked: np.ndarray, amounts: np.ndarray, weight: float, time_row: int, slot: int
    ) -> Tally:
        """Compare the amounts of the checked rows with their shares, then move the shares."""
        arrays, columns = self._state.arrays, _AMOUNTS + self._clock.slots
        table = self._state.table(self._name, columns, np.float32)
        table.grow(len(self._state.ids[self._mode]))
        whole = arrays[self._name].copy() if self._name in arrays else np.zeros(columns)
        decay = 0.5 ** (1 / self._clock.half_life)
        profiles = table.data, checked, whole
        tally = Tally(amounts, *np.empty((3, len(checked))))
        _compare(*profiles, time_row, decay, slot, self._grain, *tally)
        written, watched = _update(*profiles, time_row, decay, slot, self._grain, weight, *tally)
        table.mark(written)
        arrays[self._name], arrays[f"{self._name}/watched"] = whole, watched
        return tally


@kernel
def _append_missing(touched: np.ndarray, watched: np.ndarray) -> np.ndarray:
    rows, count = np.empty(len(touched) + len(watched), np.int64), len(touched)
    for i in range(count):
        rows[i] = touched[i]
    for row in watched:
        place = np.searchsorted(touched, row)
        if place == len(touched) or touched[place] != row:
            rows[count] = row
            count += 1
    return rows[:count]


@kernel
def _fading(profile: np.ndarray, time_row: int, decay: float) -> float:
    return decay ** ((time_row - int(profile[_STAMP])) % _STAMPS)


@kernel
def _compare(
    profiles: np.ndarray,
    checked: np.ndarray,
    whole: np.ndarray,
    time_row: int,
    decay: float,
    slot: int,
    grain: float,
    amounts: np.ndarray,
    shares: np.ndarray,
    spreads: np.ndarray,
    deviations: np.ndarray,
) -> None:
    total, fading = amounts.sum(), _fading(whole, time_row, decay)
    overall, in_slot = fading * whole[_AMOUNTS:].sum(), fading * whole[_AMOUNTS + slot]
    # The share over all slots counts as one more window in this one.
    prior = overall * (1 - decay)
    squares = 0.0
    for i, row in enumerate(checked):
        profile, shares[i] = profiles[row], 0.0
        if overall > 0:
            amount = profile[_AMOUNTS + slot] + (1 - decay) * profile[_AMOUNTS:].sum()
            shares[i] = _fading(profile, time_row, decay) * amount / (in_slot + prior)
        deviations[i] = root(amounts[i], grain) - root(shares[i] * total, grain)
        squares += deviations[i] ** 2
    typical = whole[_VARIANCE] or squares / len(checked)
    least = max(grain, typical / 2, 1e-6 * total / len(checked), 1e-30)
    for i, row in enumerate(checked):
        spreads[i] = math.sqrt(max(profiles[row, _VARIANCE] or typical, least))
        deviations[i] /= spreads[i]


@kernel
def _update(
    profiles: np.ndarray,
    checked: np.ndarray,
    whole: np.ndarray,
    time_row: int,
    decay: float,
    slot: int,
    grain: float,
    weight: float,
    amounts: np.ndarray,
    shares: np.ndarray,
    spreads: np.ndarray,
    deviations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows written, and the heaviest ones."""
    total, is_first = amounts.sum(), whole[_AMOUNTS:].sum() == 0
    written, count, learnt, variances = np.empty_like(checked), 0, 0.0, 0.0
    heaviest, watched = np.zeros(_WATCHED), np.zeros(_WATCHED, np.int32)
    for i, row in enumerate(checked):
        profile = profiles[row]
        fading = _fading(profile, time_row, decay)
        variance = (spreads[i] * min(abs(deviations[i]), CLIP)) ** 2
        variances += variance
        # An id that was hardly expected costs no write for being absent.
        if amounts[i] > 0 or abs(deviations[i]) > 1:
            amount = amounts[i]
            if not is_first:
                before = profile[_VARIANCE] or spreads[i] ** 2
                profile[_VARIANCE] = before + _VARIANCE_RATE * (variance - before)
                most = root(shares[i] * total, grain) + CLIP * spreads[i]
                amount = min(amount, most**2 / 4)
            _add(profile, time_row, fading, slot, weight * amount)
            written[count] = row
            count, learnt, fading = count + 1, learnt + weight * amount, 1.0
        place = keep_largest(heaviest, fading * profile[_AMOUNTS:].sum())
        if place < _WATCHED:
            for later in range(_WATCHED - 1, place, -1):
                watched[later] = watched[later - 1]
            watched[place] = row
    if not is_first:
        rate = _VARIANCE_RATE if whole[_VARIANCE] else 1.0
        whole[_VARIANCE] += rate * (variances / len(checked) - whole[_VARIANCE])
    _add(whole, time_row, _fading(whole, time_row, decay), slot, learnt)
    return written[:count], watched[: np.count_nonzero(heaviest)]


@kernel
def _add(profile: np.ndarray, time_row: int, fading: float, slot: int, amount: float) -> None:
    for column in range(_AMOUNTS, len(profile)):
        profile[column] *= fading
    profile[_AMOUNTS + slot] += amount
    profile[_STAMP] = time_row % _STAMPS
