"""The manifests that were sent and are not committed yet. Needs no server."""

from collections import deque

from tensortide_services.messages.manifest import Manifest
from tensortide_services.messages.restart_point import RestartPoint

_MOST_MANIFESTS = 128
_MOST_ENTRIES = 200_000
# However large they are, one window is prepared while another is solved.
_FEWEST_MANIFESTS = 2


class Flight:
    def __init__(self, committed: RestartPoint) -> None:
        self.committed = committed
        self.manifests: deque[Manifest] = deque()
        self._entries = 0

    @property
    def latest(self) -> RestartPoint:
        return self.manifests[-1].point if self.manifests else self.committed

    @property
    def has_room(self) -> bool:
        count = len(self.manifests)
        is_light = count < _MOST_MANIFESTS and self._entries < _MOST_ENTRIES
        return is_light or count < _FEWEST_MANIFESTS

    def add(self, manifest: Manifest) -> None:
        self.manifests.append(manifest)
        self._entries += _entries(manifest)

    def land(self, commit: str) -> bool:
        """Note what Redis holds. False if that is on another line of commits than this flight."""
        if commit != self.committed.commit and all(
            m.point.commit != commit for m in self.manifests
        ):
            return False
        while self.committed.commit != commit:
            manifest = self.manifests.popleft()
            self.committed = manifest.point
            self._entries -= _entries(manifest)
        return True


def _entries(manifest: Manifest) -> int:
    return len(manifest.window.entries.values) if manifest.window else 0
