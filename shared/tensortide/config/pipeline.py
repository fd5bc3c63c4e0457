"""The [pipeline] table: how the services share the work."""

from typing import Literal

import msgspec


class PipelineConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    partitioning: Literal["gtp", "mtp"] = "mtp"
