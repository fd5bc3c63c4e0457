"""Reading a history's log run by run, as docs/storage.md describes it."""

import numpy as np

from tensortide.state.history import NO_OWNER, NUMBERS, OWNER, SHAPE


def all_runs(log, width):
    """The owner and the stored entries of each run, in use or not. A wiped one has to be zeros."""
    at = 0
    while at < len(log.data):
        count, numbers = divmod(int(log.data[at, SHAPE]), 4)
        stored = width - NUMBERS + 1 + numbers
        stop = at + 1 + -(-count * stored // 4)
        words = log.data[at + 1 : stop].ravel()
        if log.data[at, OWNER] == NO_OWNER:
            assert not words.any()
        else:
            yield int(log.data[at, OWNER]), words[: count * stored].reshape(count, stored)
        at = stop
    assert at == len(log.data)


def named_in(log, width, column):
    """All that a column holds. That before the first has the owners."""
    found = [entries[:, column] if column >= 0 else [own] for own, entries in all_runs(log, width)]
    return np.unique(np.concatenate([np.zeros(0, int), *found]))
