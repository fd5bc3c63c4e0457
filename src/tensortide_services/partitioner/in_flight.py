"""The manifests that were sent and are not committed yet. Needs no server."""

from collections import deque

from tensortide.state.schema.pipeline import Checkpoint
from tensortide_services.protocol.manifest import Manifest

_MOST_MANIFESTS = 128
_MOST_ENTRIES = 200_000
# However large they are, one window is prepared while another is solved.
_FEWEST_MANIFESTS = 2


class InFlight:
    def __init__(self, committed: Checkpoint) -> None:
        self.committed = committed
        self.manifests: deque[Manifest] = deque()
        self._entries = 0

    @property
    def latest(self) -> Checkpoint:
        return self.manifests[-1].checkpoint if self.manifests else self.committed

    @property
    def has_room(self) -> bool:
        count = len(self.manifests)
        is_light = count < _MOST_MANIFESTS and self._entries < _MOST_ENTRIES
        return is_light or count < _FEWEST_MANIFESTS

    def add(self, manifest: Manifest) -> None:
        self.manifests.append(manifest)
        self._entries += _entries(manifest)

    def acknowledge(self, commit: str) -> bool:
        """Note what Redis holds. False if that is on another line of commits than these."""
        if commit != self.committed.commit and all(
            m.checkpoint.commit != commit for m in self.manifests
        ):
            return False
        while self.committed.commit != commit:
            manifest = self.manifests.popleft()
            self.committed = manifest.checkpoint
            self._entries -= _entries(manifest)
        return True


def _entries(manifest: Manifest) -> int:
    return manifest.window.entries.nnz if manifest.window else 0
