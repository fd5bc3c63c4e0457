from support.events import configure
from tensortide.state import State
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.pipeline import CHECKPOINT, Checkpoint, Cursor, Refusal
from tensortide.stream import Stream
from tensortide_services.protocol.checkpoint import can_continue, stored_checkpoint


def test_another_time_format_reads_the_events_again_if_none_was_learnt():
    state, mended = Stream(configure()).state, configure(time_format="%d/%m/%Y")
    assert can_continue(configure(), state)
    assert not can_continue(mended, state)
    BATCHES.set(state, 1)
    assert can_continue(mended, state)


def test_a_checkpoint_is_stored_as_the_first_release_stored_it():
    cursor = {"replay": 1, "read": 2, "open": 3, "cut": 4}
    stored = {"commit": "a", "cluster": "k", "closed": 5, "cursors": [cursor], "waiting": 6}
    stored["refusal"] = {"batch": 7, "reason": "why"}
    checkpoint = Checkpoint("a", "k", 5, [Cursor(1, 2, 3, 4)], Refusal(7, "why"), 6)
    assert stored_checkpoint(State({"pipeline": stored})) == checkpoint
    state = State()
    CHECKPOINT.set(state, checkpoint)
    assert state.meta == {"pipeline": stored}
