"""Which partitions have been silent for long enough not to hold a window open."""

# A process that was paused has not been listening.
_LONGEST_TURN = 0.5


class Silence:
    def __init__(self, partitions: int, timeout: float) -> None:
        self._timeout = timeout
        self._seconds = [0.0] * partitions

    @property
    def partitions(self) -> set[int]:
        return {number for number, quiet in enumerate(self._seconds) if quiet >= self._timeout}

    def grow(self, seconds: float) -> None:
        self._seconds = [quiet + min(seconds, _LONGEST_TURN) for quiet in self._seconds]

    def end(self, partition: int) -> None:
        # When a quiet stream resumes, the first partition to be read must not close the windows
        # of the others.
        if min(self._seconds) >= self._timeout:
            self.end_all()
        self._seconds[partition] = 0.0

    def end_all(self) -> None:
        self._seconds = [0.0] * len(self._seconds)
