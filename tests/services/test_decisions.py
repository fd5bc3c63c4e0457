"""The partitioner's decisions about commits and gaps."""

import pytest

from support.events import configure
from tensortide.errors import TensortideError
from tensortide.event_model import Stream
from tensortide.state.schema.model import BATCHES
from tensortide.state.schema.pipeline import Checkpoint, Cursor
from tensortide_services.partitioner.in_flight import InFlight
from tensortide_services.partitioner.resume import resume_cursors
from tensortide_services.protocol.checkpoint import can_continue
from tensortide_services.protocol.manifest import Manifest

CHECKPOINT = Checkpoint("a", "kafka", 0, [Cursor(5, 9, 10)])


def send(in_flight, commit):
    in_flight.add(Manifest(in_flight.latest.commit, Checkpoint(commit), "", 0))


def test_manifests_in_flight_follow_their_own_commits_and_no_others():
    in_flight = InFlight(Checkpoint("a"))
    for commit in "bcd":
        send(in_flight, commit)
    assert in_flight.acknowledge("a")
    assert in_flight.acknowledge("c")
    assert [manifest.parent for manifest in in_flight.manifests] == ["c"]
    assert not in_flight.acknowledge("b")
    assert not in_flight.acknowledge("another partitioner's")


def test_a_slow_aggregator_leaves_the_partitioner_no_room():
    in_flight = InFlight(Checkpoint("start"))
    for commit in range(1000):
        if in_flight.has_room:
            send(in_flight, str(commit))
    assert len(in_flight.manifests) == 128
    in_flight.acknowledge("0")
    assert in_flight.has_room


def test_reading_goes_on_from_the_checkpoint_and_new_partitions_from_their_start():
    held = [range(5, 9), range(3)]
    assert resume_cursors(CHECKPOINT, "kafka", held, False, False) == [Cursor(5, 9, 10), Cursor()]


def test_another_time_format_reads_the_events_again_if_none_was_learnt():
    state, mended = Stream(configure()).state, configure(time_format="%d/%m/%Y")
    assert can_continue(configure(), state)
    assert not can_continue(mended, state)
    BATCHES.set(state, 1)
    assert can_continue(mended, state)


def test_a_new_model_starts_at_the_earliest_events():
    assert resume_cursors(Checkpoint("a"), "kafka", [range(7, 9)], False, False) == [Cursor(7, 7)]


@pytest.mark.parametrize(
    ("checkpoint", "cluster", "held", "message", "skipped_to"),
    [
        (CHECKPOINT, "kafka", range(7, 20), "removed offsets 5 to 6", Cursor(7, 9, 10)),
        (CHECKPOINT, "kafka", range(12, 20), "removed offsets 5 to 11", Cursor(12, 12, 10)),
        (CHECKPOINT, "kafka", range(3), "made anew", Cursor()),
        (CHECKPOINT, "other", range(20), "another Kafka cluster", Cursor()),
        (Checkpoint("a"), "kafka", range(7, 9), "Redis has lost the model", Cursor(7, 7)),
    ],
)
def test_a_gap_is_named_and_passed_only_on_request(checkpoint, cluster, held, message, skipped_to):
    with pytest.raises(TensortideError, match=message):
        resume_cursors(checkpoint, cluster, [held], was_read=True, skip_gap=False)
    assert resume_cursors(checkpoint, cluster, [held], was_read=True, skip_gap=True) == [skipped_to]
