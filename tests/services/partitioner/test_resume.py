"""Where the partitioner reads on from a checkpoint, and the gaps that stop it."""

import pytest

from tensortide.errors import TensortideError
from tensortide.state.schema.pipeline import Checkpoint, Cursor
from tensortide_services.partitioner.resume import resume_cursors

CHECKPOINT = Checkpoint("a", "kafka", 0, [Cursor(5, 9, 10)])


def test_reading_goes_on_from_the_checkpoint_and_new_partitions_from_their_start():
    held = [range(5, 9), range(3)]
    assert resume_cursors(CHECKPOINT, "kafka", held, False, False) == [Cursor(5, 9, 10), Cursor()]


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
