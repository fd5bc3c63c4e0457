"""Each id's usual share of a window, and how far it strays. A window writes only its own ids."""

import math
from typing import NamedTuple

import numpy as np

from tensortide.anomalies.clock import Clock
from tensortide.anomalies.surprise import CLIP, anscombe, keep_largest
from tensortide.kernels.jit import kernel
from tensortide.state import State
from tensortide.state.schema.anomalies import ID_PROFILES, MODE_PROFILE, WATCHED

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
    """Of an amount on the Anscombe scale."""
    deviations: np.ndarray
    """In spreads, from the id's share of the window's own total."""


class Shares:
    def __init__(self, state: State, mode: int, clock: Clock, noise_floor: float) -> None:
        self._state, self._clock, self._noise_floor, self._mode = state, clock, noise_floor, mode
        self._profiles, self._whole = ID_PROFILES.at(mode=mode), MODE_PROFILE.at(mode=mode)
        self._watched = WATCHED.at(mode=mode)

    def checked(self, touched: np.ndarray) -> np.ndarray:
        """The touched rows, then the watched ones that are not among them."""
        watched = self._watched.find(self._state)
        return touched if watched is None else _append_missing(touched, watched)

    def learn(self, checked: np.ndarray, amounts: np.ndarray, weight: float, slot: int) -> Tally:
        """Compare the amounts of the checked rows with their shares, then move the shares."""
        state, columns = self._state, _AMOUNTS + self._clock.slots
        table = self._profiles.open(state, columns, np.float32)
        table.grow(len(state.ids[self._mode]))
        stored = self._whole.find(state)
        whole = np.zeros(columns) if stored is None else stored.copy()
        profiles = table.data, checked, whole, slot, self._noise_floor
        tally, fadings = np.empty((len(Tally._fields), len(checked))), np.empty(len(checked))
        tally[0] = amounts
        _compare(*profiles, 0.5 ** (1 / self._clock.half_life), tally, fadings)
        written, watched = _update(*profiles, weight, tally, fadings)
        table.mark(written)
        self._whole.set(state, whole)
        self._watched.set(state, watched)
        return Tally(*tally)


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
def _compare(
    profiles: np.ndarray,
    checked: np.ndarray,
    whole: np.ndarray,
    slot: int,
    noise_floor: float,
    decay: float,
    tally: np.ndarray,
    fadings: np.ndarray,
) -> None:
    """Ages `whole` by a window. Fills in the tally, and each profile's decay since its writing."""
    amounts, shares, spreads, deviations = tally[0], tally[1], tally[2], tally[3]
    whole[_STAMP] = (whole[_STAMP] + 1) % _STAMPS
    for column in range(_AMOUNTS, len(whole)):
        whole[column] *= decay
    # The average over all slots counts as one more window in this one.
    mass = whole[_AMOUNTS + slot] + (1 - decay) * whole[_AMOUNTS:].sum()
    total, squares = amounts.sum(), 0.0
    for i, row in enumerate(checked):
        profile = profiles[row]
        fadings[i] = decay ** (int(whole[_STAMP] - profile[_STAMP]) % _STAMPS)
        amount = profile[_AMOUNTS + slot] + (1 - decay) * profile[_AMOUNTS:].sum()
        shares[i] = fadings[i] * amount / mass if mass else 0.0
        deviations[i] = anscombe(amounts[i], noise_floor) - anscombe(shares[i] * total, noise_floor)
        squares += deviations[i] ** 2
    typical = whole[_VARIANCE] or squares / len(checked)
    least = max(noise_floor, typical / 2, 1e-6 * total / len(checked), 1e-30)
    for i, row in enumerate(checked):
        spreads[i] = math.sqrt(max(profiles[row, _VARIANCE] or typical, least))
        deviations[i] /= spreads[i]


@kernel
def _update(
    profiles: np.ndarray,
    checked: np.ndarray,
    whole: np.ndarray,
    slot: int,
    noise_floor: float,
    weight: float,
    tally: np.ndarray,
    fadings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows written, and the heaviest ones."""
    amounts, shares, spreads, deviations = tally[0], tally[1], tally[2], tally[3]
    total, is_first = amounts.sum(), whole[_AMOUNTS:].sum() == 0
    written, count, variances = np.empty(len(checked), np.int64), 0, 0.0
    heaviest, watched, places = np.zeros(_WATCHED), np.zeros(_WATCHED, np.int32), 0
    for i, row in enumerate(checked):
        profile, amount = profiles[row], amounts[i]
        variance = (spreads[i] * min(abs(deviations[i]), CLIP)) ** 2
        variances += variance
        # An id that was hardly expected costs no write for being absent.
        if amount > 0 or abs(deviations[i]) > 1:
            if not is_first:
                before = profile[_VARIANCE] or spreads[i] ** 2
                profile[_VARIANCE] = before + _VARIANCE_RATE * (variance - before)
                amount = min(
                    amount, (anscombe(shares[i] * total, noise_floor) + CLIP * spreads[i]) ** 2 / 4
                )
            for column in range(_AMOUNTS, len(profile)):
                profile[column] *= fadings[i]
            profile[_AMOUNTS + slot] += weight * amount
            whole[_AMOUNTS + slot] += weight * amount
            profile[_STAMP], fadings[i], written[count] = whole[_STAMP], 1.0, row
            count += 1
        place = keep_largest(heaviest, fadings[i] * profile[_AMOUNTS:].sum())
        if place < _WATCHED:
            for later in range(_WATCHED - 1, place, -1):
                watched[later] = watched[later - 1]
            watched[place], places = row, places + 1
    if not is_first:
        rate = _VARIANCE_RATE if whole[_VARIANCE] else 1.0
        whole[_VARIANCE] += rate * (variances / len(checked) - whole[_VARIANCE])
    return written[:count], watched[:places]
