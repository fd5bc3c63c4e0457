"""When the newest time steps are fitted again, together and from their entries."""

import math

from tensortide.core.limits import MAX_IDS_PER_MODE
from tensortide.core.settings import GcpSettings, Settings
from tensortide.solvers.replay_buffer import SlidingReplayBuffer
from tensortide.state import State
from tensortide.tensor.entries import Entries

_LONGEST_GAP = 48
_HALF_LIVES_HELD = 3


class Reviews:
    """Under "online-gcp" there is one review, the warm start. Under "auto" they never stop, as
    only they can take components far from where the first steps put them."""

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._meta, self._recent = settings, state.meta, SlidingReplayBuffer(state)
        self._repeat = settings.solver == "auto"
        first = 4 if self._repeat else (settings.gcp or GcpSettings()).warm_start
        self._meta.setdefault("gcp/next_review", first)

    def awaits(self, entries: Entries) -> bool:
        """Whether a first batch is too short for a static fit, so that a review will see it."""
        return len(entries.rows[-1]) < self._meta["gcp/next_review"] and self._recent.takes(entries)

    def after(self, entries: Entries, steps: int) -> Entries | None:
        """Note a batch that brought the time steps learnt to `steps`. Returns what to review."""
        due, is_first = self._meta["gcp/next_review"], not self._meta["batches"]
        if due is None:
            return None
        half_life = self._settings.half_life or math.inf
        is_due = not self.awaits(entries) if is_first else steps >= due
        self._recent.add(entries)
        now = int(entries.rows[-1][-1])
        self._recent.forget_before(int(max(now - _HALF_LIVES_HELD * half_life, 0)))
        if not is_due:
            return None
        held = None if is_first else self._recent.entries(self._settings.merge)
        if self._repeat:
            self._meta["gcp/next_review"] = steps + max(4, int(min(steps, _LONGEST_GAP, half_life)))
        else:
            self._meta["gcp/next_review"] = None
            self._recent.forget_before(MAX_IDS_PER_MODE)
        return held

    def forget_before(self, step: int) -> None:
        self._recent.forget_before(step)
