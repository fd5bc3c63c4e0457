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


class DivergedError(TensortideError, ArithmeticError):
    """A batch would have made the model non-finite. The model is as it was."""


class DeviceError(TensortideError):
    """The GPU is missing or cannot hold a batch. The model is as it was."""


class BadMessage(ValueError):
    """Bytes between the services that this release did not write."""


class ShardLost(TensortideError):
    """A shard no longer has its part of a window, which has to be learnt again from the start."""
