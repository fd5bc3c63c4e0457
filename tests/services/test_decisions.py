"""The partitioner's decisions about commits and gaps."""

import pytest

from support.events import configure
from tensortide.errors import TensortideError
from tensortide.event_model import Stream
from tensortide_services.messages.manifest import Manifest
from tensortide_services.messages.restart_point import Cursor, RestartPoint, can_continue
from tensortide_services.partitioner.flight import Flight
from tensortide_services.partitioner.resume import resume_cursors

POINT = RestartPoint("a", "kafka", 0, [Cursor(5, 9, 10)])


def fly(flight, commit):
    flight.add(Manifest(flight.latest.commit, RestartPoint(commit), "", 0))


def test_a_flight_follows_its_own_commits_and_no_others():
    flight = Flight(RestartPoint("a"))
    for commit in "bcd":
        fly(flight, commit)
    assert flight.land("a")
    assert flight.land("c")
    assert [manifest.parent for manifest in flight.manifests] == ["c"]
    assert not flight.land("b")
    assert not flight.land("another partitioner's")


def test_a_slow_aggregator_leaves_the_partitioner_no_room():
    flight = Flight(RestartPoint("start"))
    for commit in range(1000):
        if flight.has_room:
            fly(flight, str(commit))
    assert len(flight.manifests) == 128
    flight.land("0")
    assert flight.has_room


def test_reading_goes_on_from_the_restart_point_and_new_partitions_from_their_start():
    held = [range(5, 9), range(3)]
    assert resume_cursors(POINT, "kafka", held, False, False) == [Cursor(5, 9, 10), Cursor()]


def test_another_time_format_reads_the_events_again_if_none_was_learnt():
    meta, mended = Stream(configure()).state.meta, configure(time_format="%d/%m/%Y")
    assert can_continue(configure(), meta)
    assert not can_continue(mended, meta)
    assert can_continue(mended, meta | {"batches": 1})


def test_a_new_model_starts_at_the_earliest_events():
    assert resume_cursors(RestartPoint("a"), "kafka", [range(7, 9)], False, False) == [Cursor(7, 7)]


@pytest.mark.parametrize(
    ("point", "cluster", "held", "message", "skipped_to"),
    [
        (POINT, "kafka", range(7, 20), "removed offsets 5 to 6", Cursor(7, 9, 10)),
        (POINT, "kafka", range(12, 20), "removed offsets 5 to 11", Cursor(12, 12, 10)),
        (POINT, "kafka", range(3), "made anew", Cursor()),
        (POINT, "other", range(20), "another Kafka cluster", Cursor()),
        (RestartPoint("a"), "kafka", range(7, 9), "Redis has lost the model", Cursor(7, 7)),
    ],
)
def test_a_gap_is_named_and_passed_only_on_request(point, cluster, held, message, skipped_to):
    with pytest.raises(TensortideError, match=message):
        resume_cursors(point, cluster, [held], was_read=True, skip_gap=False)
    assert resume_cursors(point, cluster, [held], was_read=True, skip_gap=True) == [skipped_to]
