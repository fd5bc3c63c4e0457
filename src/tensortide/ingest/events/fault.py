"""Rows that are no events."""

from typing import NamedTuple

import numpy as np


class Fault(NamedTuple):
    """The rows that fail for one reason. `field` is empty if they fail as a whole."""

    field: str
    reason: str
    rows: np.ndarray
