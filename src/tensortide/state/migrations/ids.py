"""Steps for the ids, which format 1 kept as they came."""

from tensortide.core.id_spelling import findable_as
from tensortide.state.state import State


def note_earlier_spellings(state: State) -> None:
    if any(findable_as(ids) != ids for ids in state.ids):
        state.meta["earlier_spellings"] = True
