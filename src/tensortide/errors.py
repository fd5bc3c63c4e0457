"""Errors whose message is meant for the user. The command line prints them without a traceback."""


class TensortideError(Exception):
    """Base of every error that tensortide raises on purpose."""


class InputError(TensortideError, ValueError):
    """Settings, a file or a batch cannot be used. Nothing has changed.

    It is also a `ValueError`.

    Examples:
        >>> from tensortide import StreamingCP
        >>> StreamingCP().partial_fit([[0, -1]], [1])
        Traceback (most recent call last):
        tensortide.errors.InputError: coords count from 0, but one is -1
    """


class UnknownIdError(InputError):
    """The model has not seen the ids that the message names. It is an `InputError`."""

    @classmethod
    def of(cls, mode: str, ids: list[str]) -> "UnknownIdError":
        more = f" or {len(ids) - 3} more" if len(ids) > 3 else ""
        return cls(f"the model has not seen the {mode} {', '.join(map(repr, ids[:3]))}{more}")


class DivergedError(TensortideError, ArithmeticError):
    """A batch would have made the model non-finite. The model is as it was."""


class DeviceError(TensortideError):
    """The GPU is missing or cannot hold a batch. The model is as it was."""


class BadMessage(ValueError):
    """Bytes between the services that this release did not write."""


class ShardLost(TensortideError):
    """A shard no longer has its part of a window, which has to be learnt again from the start."""


class StoreError(TensortideError):
    """A model in Redis cannot be read or written. Its subclasses say what to do next.

    Where it is raised itself, trying again will not help: a refused login, an unknown format, or
    no model of that name.
    """


class StoreUnavailableError(StoreError):
    """Redis is down, failing over, loading, busy, read-only or full. Try again later."""


class SupersededError(StoreError):
    """A later writer has claimed the model. Nothing was written."""


class RolledBackError(StoreError):
    """Redis no longer holds this writer's last commit. Claim the model again and replay."""


class DamagedModelError(StoreError):
    """Part of a stored model is missing or unreadable."""
