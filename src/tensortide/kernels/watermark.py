"""Following how far in time the bulk of one partition's events has come.

The state is an int64 vector, so that it can be stored with an offset and taken up again there.
"""

import numpy as np

from tensortide.kernels.jit import inlined, kernel

SEEN, FRONT, MARK, LATENESS, AHEAD, BEHIND, COUNTED, HALVED_AT, CAUTION, RECENT = range(10)
"""Places in the state. FRONT is the latest time that the bulk has reached."""
RECENT_EVENTS = 5
DELAYS = RECENT + RECENT_EVENTS
"""From here on, a histogram of delays, with two bins for each doubling."""
STATE_SIZE = DELAYS + 60
FEWEST_EVENTS = 3

# A jump ahead or back takes this many more events for it than twice those against it.
_VOTES = 32
# Going back takes more votes each time, so that a shuffled log does not do so at every turn. One
# of them is dropped after this many events.
_EVENTS_PER_VOTE = 64
# The lateness covers all delays but one in so many events, and but this many in any case.
_EVENTS_PER_LATE_ONE, _FEW_DELAYS = 200, 7
_EVENTS_BETWEEN_HALVINGS = 1024


@kernel
def follow(
    state: np.ndarray,
    times: np.ndarray,
    messages: np.ndarray,
    bounds: tuple[int, int],
    rules: tuple[int, int, int, int],
) -> int:
    """Take events until a whole message leaves the mark outside `bounds`; say how many.

    `rules` are the window's length, the least lateness, the longest delay that is measured, and
    the longest step ahead that needs no vote.
    """
    window, least, longest, reach = rules
    for i in range(len(times)):
        time, previous = times[i], state[RECENT + RECENT_EVENTS - 1]
        for place in range(RECENT, RECENT + RECENT_EVENTS - 1):
            state[place] = state[place + 1]
        state[RECENT + RECENT_EVENTS - 1] = time
        state[SEEN] = min(state[SEEN] + 1, RECENT_EVENTS)
        if state[SEEN] == FEWEST_EVENTS:
            _begin_at(state, _median(state), least)
        elif state[SEEN] > FEWEST_EVENTS:
            # An ordered run of old events is a backfill, and only its first one steps back.
            delay = state[FRONT] - time if time < previous else 0
            _measure(state, delay, window, least, longest)
            _move(state, time, least, reach)
        is_last_of_message = i + 1 == len(times) or messages[i + 1] != messages[i]
        has_mark = state[SEEN] >= FEWEST_EVENTS
        if is_last_of_message and has_mark and not bounds[0] <= state[MARK] < bounds[1]:
            return i + 1
    return len(times)


@inlined
def _median(state: np.ndarray) -> int:
    """The lower one, of the recent times."""
    first = DELAYS - state[SEEN]
    median = np.iinfo(np.int64).max
    for place in range(first, DELAYS):
        not_later = 0
        for other in range(first, DELAYS):
            not_later += state[other] <= state[place]
        if 2 * not_later >= state[SEEN]:
            median = min(median, state[place])
    return median


@inlined
def _begin_at(state: np.ndarray, front: int, least: int) -> None:
    state[FRONT] = state[HALVED_AT] = front
    state[MARK], state[LATENESS] = front - least, least
    state[AHEAD] = state[BEHIND] = state[COUNTED] = 0
    state[DELAYS:] = 0


@inlined
def _move(state: np.ndarray, time: int, least: int, reach: int) -> None:
    near = state[FRONT] + state[LATENESS] + reach
    state[AHEAD] = state[AHEAD] + 1 if time > near else max(0, state[AHEAD] - 2)
    state[BEHIND] = state[BEHIND] + 1 if time < state[MARK] else max(0, state[BEHIND] - 2)
    state[CAUTION] = max(0, state[CAUTION] - 1)
    if state[BEHIND] >= _VOTES + state[CAUTION] // _EVENTS_PER_VOTE:
        state[CAUTION] += state[BEHIND] * _EVENTS_PER_VOTE
        _begin_at(state, _median(state), least)
    elif time > state[FRONT]:
        median = _median(state)
        if state[FRONT] < median and (median <= near or state[AHEAD] >= _VOTES):
            state[AHEAD] = 0 if median > near else state[AHEAD]
            state[FRONT] = median
    state[MARK] = max(state[MARK], state[FRONT] - state[LATENESS])


@inlined
def _measure(state: np.ndarray, delay: int, window: int, least: int, longest: int) -> None:
    state[COUNTED] += 1
    has_changed = state[COUNTED] % 64 == 0
    if least < delay <= longest:
        state[min(DELAYS + int(2 * np.log2(delay / least)), STATE_SIZE - 1)] += 1
        has_changed |= delay > state[LATENESS]
    # A sparse stream would take years to bring enough events for a halving.
    if 0 < longest <= state[FRONT] - state[HALVED_AT]:
        state[HALVED_AT], has_changed = state[FRONT], True
        state[COUNTED] //= 4
        state[DELAYS:] //= 4
    if not has_changed:
        return
    has_moved = state[FRONT] - state[HALVED_AT] >= max(window, state[LATENESS])
    if has_moved and state[COUNTED] >= _EVENTS_BETWEEN_HALVINGS:
        state[HALVED_AT] = state[FRONT]
        state[COUNTED] //= 2
        state[DELAYS:] //= 2
    spare, bins = max(_FEW_DELAYS, state[COUNTED] // _EVENTS_PER_LATE_ONE), STATE_SIZE - DELAYS
    while bins and state[DELAYS + bins - 1] <= spare:
        spare -= state[DELAYS + bins - 1]
        bins -= 1
    state[LATENESS] = int(np.ceil(least * 2.0 ** (bins / 2)))
