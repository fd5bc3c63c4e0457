"""Which partitions have been idle for long enough not to hold a window open."""

# A process that was paused has not been listening.
_LONGEST_TURN = 0.5


class Idleness:
    def __init__(self, partitions: int, timeout: float) -> None:
        self._timeout = timeout
        self._seconds = [0.0] * partitions

    @property
    def partitions(self) -> set[int]:
        return {number for number, idle in enumerate(self._seconds) if idle >= self._timeout}

    def advance(self, seconds: float) -> None:
        self._seconds = [idle + min(seconds, _LONGEST_TURN) for idle in self._seconds]

    def mark_active(self, partition: int) -> None:
        # When an idle stream resumes, the first partition to be read must not close the windows
        # of the others.
        if min(self._seconds) >= self._timeout:
            self.mark_all_active()
        self._seconds[partition] = 0.0

    def mark_all_active(self) -> None:
        self._seconds = [0.0] * len(self._seconds)
