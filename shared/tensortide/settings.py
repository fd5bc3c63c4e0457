"""The arguments of StreamingCP, which are also the [model] table of a configuration."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from tensortide.errors import InputError
from tensortide.limits import MAX_RANK

Loss = Literal[
    "gaussian", "poisson", "poisson-log", "bernoulli-odds", "bernoulli-logit", "gamma", "beta"
]
Missing = Literal["zero", "unknown"]
Merge = Literal["sum", "latest", "largest"]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Everything that decides which model a stream gives. None leaves it to the solver."""

    rank: Annotated[int, Meta(ge=1, le=MAX_RANK)] = 16
    loss: Loss = "gaussian"
    missing: Missing = "zero"
    solver: Literal["auto", "dtd", "online-gcp"] = "auto"
    forgetting: Annotated[float, Meta(gt=0, le=1)] = 0.8
    half_life: Annotated[float, Meta(gt=0)] | None = None
    max_iters: Annotated[int, Meta(ge=1)] | None = None
    tol: Annotated[float, Meta(ge=0)] | None = None
    dtype: Literal["float32", "float64"] = "float32"
    seed: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if self.solver == "dtd" and (self.loss, self.missing) != ("gaussian", "zero"):
            raise InputError('solver "dtd" needs loss "gaussian" and missing "zero"')

    @property
    def merge(self) -> Merge:
        """What becomes of several values for one cell."""
        if self.missing == "unknown":
            return "latest"
        return "largest" if self.loss.startswith("bernoulli") else "sum"


def parse_settings(arguments: dict[str, Any]) -> Settings:
    """Check arguments given by name. The error names the one that is wrong."""
    try:
        return msgspec.convert(msgspec.to_builtins(arguments, enc_hook=_plain), Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"model settings: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} is not a number or a string")
