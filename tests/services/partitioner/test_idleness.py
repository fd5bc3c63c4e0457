from tensortide_services.partitioner.idleness import Idleness


def test_an_idle_stream_that_resumes_waits_for_every_partition_again():
    idleness = Idleness(3, timeout=1)
    idleness.advance(0.5)
    idleness.mark_active(0)
    idleness.advance(0.5)
    assert idleness.partitions == {1, 2}
    idleness.mark_active(1)
    assert idleness.partitions == {2}
    idleness.advance(0.5)
    idleness.advance(0.5)
    assert idleness.partitions == {0, 1, 2}
    idleness.mark_active(0)
    assert idleness.partitions == set()


def test_a_pause_of_the_partitioner_is_no_idleness():
    idleness = Idleness(1, timeout=5)
    idleness.advance(3600)
    assert idleness.partitions == set()
