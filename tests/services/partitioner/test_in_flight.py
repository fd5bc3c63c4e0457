from tensortide.state.schema.pipeline import Checkpoint
from tensortide_services.partitioner.in_flight import InFlight
from tensortide_services.protocol.manifest import Manifest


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
