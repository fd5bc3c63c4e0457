"""The arguments of StreamingCP, which are also the [model] table of a configuration."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from tensortide.core.limits import MAX_RANK
from tensortide.core.losses import LOSSES, Loss, Merge
from tensortide.errors import InputError

Missing = Literal["zero", "unknown"]

# The upper bounds keep out infinity, which JSON cannot store, and counts that would fill memory.
_Positive = Annotated[float, Meta(gt=0, le=1e300)]
_NonNegative = Annotated[float, Meta(ge=0, le=1e300)]
_Count = Annotated[int, Meta(ge=1, le=10**7)]


class GcpSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of solver "online-gcp". One that is None is derived from each batch.

    The arguments are the keys of [model.gcp](configuration.md#modelgcp). A dict with those keys
    does as well.

    Examples:
        >>> from tensortide import StreamingCP
        >>> model = StreamingCP(solver="online-gcp", gcp={"history_size": 50})
        >>> model.settings.gcp.history_size, model.settings.gcp.epoch_steps
        (50, 20)

    References:
        Phipps, Johnson and Kolda, "Streaming Generalized Canonical Polyadic Tensor
        Decompositions", PASC 2023.
    """

    sampling: Literal["stratified", "semi-stratified"] = "stratified"
    gradient_nonzeros: _Count | None = None
    gradient_zeros: _Count | None = None
    loss_nonzeros: _Count | None = None
    loss_zeros: _Count | None = None
    epoch_steps: _Count = 20
    max_failures: _Count = 3
    time_rate: _Positive = 0.1
    factor_rate: _Positive | None = None
    history_size: Annotated[int, Meta(ge=0, le=10**4)] = 128
    history_penalty: _NonNegative | None = None
    history_decay: Annotated[float, Meta(gt=0, le=1)] = 1.0
    factor_penalty: _NonNegative = 0.0
    time_penalty: _NonNegative | None = None
    warm_start: _Count = 10


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Everything that decides which model a stream gives. None leaves it to the solver."""

    rank: Annotated[int, Meta(ge=1, le=MAX_RANK)] = 16
    loss: Loss = "gaussian"
    missing: Missing = "zero"
    solver: Literal["auto", "dtd", "online-gcp", "implicit"] = "auto"
    forgetting: Annotated[float, Meta(gt=0, le=1)] = 0.8
    half_life: _Positive | None = None
    max_iters: Annotated[int, Meta(ge=1)] | None = None
    tol: _NonNegative | None = None
    dtype: Literal["float32", "float64"] = "float32"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    gcp: GcpSettings | None = None

    def __post_init__(self) -> None:
        is_plain = (self.loss, self.missing) == ("gaussian", "zero")
        if self.solver in ("dtd", "implicit") and not is_plain:
            raise InputError(f'solver "{self.solver}" needs loss "gaussian" and missing "zero"')
        if self.solver == "dtd" and self.half_life is not None:
            raise InputError('solver "dtd" has no half_life; it forgets by `forgetting`')
        if self.solver != "online-gcp" and self.gcp is not None:
            raise InputError(f'gcp holds settings of solver "online-gcp", not of "{self.solver}"')

    @property
    def needs_every_cell(self) -> bool:
        """Whether an absent cell would be a zero that the loss cannot take."""
        return self.missing == "zero" and LOSSES[self.loss].positive_only

    @property
    def merge(self) -> Merge:
        """What becomes of several values for one cell."""
        return "latest" if self.missing == "unknown" else LOSSES[self.loss].merge


def parse_settings(arguments: dict[str, Any]) -> Settings:
    """Check arguments given by name. The error names the one that is wrong."""
    try:
        return msgspec.convert(msgspec.to_builtins(arguments, enc_hook=_plain), Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"model settings: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype) or value is np.float32 or value is np.float64:
        return np.dtype(value).name
    raise TypeError(f"{value!r} is not a number or a string")
