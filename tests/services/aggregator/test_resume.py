import pytest

from tensortide.state.schema.pipeline import Checkpoint, Cursor, Position
from tensortide_services.aggregator.resume import (
    gaps_without_a_model,
    has_the_topics,
    name_cursors,
    resume,
    rewritten,
)
from tensortide_services.kafka.sources import Log
from tensortide_services.protocol.ranges import Range

CURSOR = Cursor("t", "id", 0, Position(100, (99, 0, 5), [1]))
WAITING = [Range(0, 60, 99, 0, 0)]


def logs(*held, topic="t", topic_id="id"):
    return [Log(topic, topic_id, partition, offsets) for partition, offsets in enumerate(held)]


def test_new_partitions_and_topics_are_read_from_their_start():
    found = resume([CURSOR], WAITING, logs(range(60, 200), range(9)) + logs(range(7, 9), topic="u"))
    assert [cursor.position.offset for cursor in found.cursors] == [100, 0, 7]
    assert (found.sources, found.waiting, found.gaps) == ([0, 1, 2], WAITING, [])


@pytest.mark.parametrize(
    ("present", "gap", "offset", "waiting"),
    [
        (logs(range(70, 200)), "removed offsets 60 to 69 of partition 0", 100, [(70, 99)]),
        (logs(range(150, 200)), "removed offsets 60 to 149", 150, []),
        (logs(range(200), range(3, 9)), "offsets 0 to 2 of partition 1", 100, [(60, 99)]),
        (logs(range(80)), "ended at offset 80", 80, [(60, 79)]),
        (logs(range(2500), topic_id="other"), "t is not the topic that the model has read", 0, []),
        (logs(range(2500), topic="renamed"), "those of t, which is not read", 0, []),
    ],
)
def test_a_gap_is_named_and_can_be_skipped(present, gap, offset, waiting):
    found = resume([CURSOR], WAITING, present)
    assert gap in found.gaps[0]
    assert found.cursors[found.sources[0]].position.offset == offset
    assert [(each.first, each.last) for each in found.waiting] == waiting


def test_a_truncation_stays_on_record_when_the_log_grows_again():
    for cursor in resume([CURSOR], [], logs(range(80))).cursors[0], rewritten(CURSOR, 99):
        [gap] = resume([cursor], [], logs(range(2500))).gaps
        assert "truncated" in gap


def test_a_topic_that_is_left_out_keeps_its_offsets():
    other = Cursor("u", "id", 0)
    found = resume([CURSOR, other], [], logs(range(9), topic="u"))
    assert (found.cursors, found.sources, found.gaps) == ([CURSOR, other], [1], [])
    assert (
        "wait in open windows"
        in resume([CURSOR, other], WAITING, logs(range(9), topic="u")).gaps[0]
    )


@pytest.mark.parametrize(
    ("origins", "first", "is_gap"),
    [
        ([], 5, False),
        (["none"], 5, False),
        (["topics"], 0, False),
        (["topics"], 5, True),
        ([""], 5, True),
        (["inherited"], 0, True),
    ],
)
def test_a_lost_model_is_rebuilt_only_if_the_topics_hold_all_of_it(origins, first, is_gap):
    assert bool(gaps_without_a_model(logs(range(first, 9)), origins)) == is_gap


@pytest.mark.parametrize(("cluster", "was_read"), [("k", True), ("k", False), ("other", True)])
def test_offsets_without_a_topic_id_need_the_same_cluster_and_group(cluster, was_read):
    checkpoint, present = Checkpoint("c", "k", [Cursor("", "", 0, Position(5))]), logs(range(9))
    cursors = name_cursors(checkpoint, cluster, "t", present, was_read)
    assert (not resume(cursors, [], present).gaps) == (cluster == "k" and was_read)
    assert has_the_topics(checkpoint, cluster, present) == (cluster == "k")
