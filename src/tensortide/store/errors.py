"""What can go wrong with a stored model, by what the caller should do next."""

from tensortide.errors import TensortideError


class StoreError(TensortideError):
    """Trying again will not help: a refused login, an unknown format, no model."""


class StoreUnavailableError(StoreError):
    """Redis is down, loading, busy, read-only or full. Try again later."""


class SupersededError(StoreError):
    """A later writer has claimed the model. Nothing was written."""


class RolledBackError(StoreError):
    """Redis no longer holds this writer's last commit. Claim the model again and replay."""


class DamagedModelError(StoreError):
    """Part of a stored model is missing or unreadable."""
