from support.events import configure
from tensortide.state.schema.model import BATCHES
from tensortide.stream import Stream
from tensortide_services.protocol.checkpoint import can_continue


def test_another_time_format_reads_the_events_again_if_none_was_learnt():
    state, mended = Stream(configure()).state, configure(time_format="%d/%m/%Y")
    assert can_continue(configure(), state)
    assert not can_continue(mended, state)
    BATCHES.set(state, 1)
    assert can_continue(mended, state)
