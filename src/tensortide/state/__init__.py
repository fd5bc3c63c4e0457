"""All that a model remembers, in a form that can be stored without knowing the solver."""

from tensortide.state.state import State
from tensortide.state.table import Table

__all__ = ["State", "Table"]
