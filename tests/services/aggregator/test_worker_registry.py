from tensortide_services.aggregator.worker_registry import WorkerRegistry
from tensortide_services.protocol.work import Heartbeat


def test_each_live_worker_gets_one_share():
    registry = WorkerRegistry(timeout=2)
    registry.note(Heartbeat("a", [0, 1, 2, 3]))
    registry.note(Heartbeat("b", [2, 3]))
    registry.note(Heartbeat("a", [0, 1, 2, 3]))
    both = registry.workers
    assert both == {0: "a", 2: "b"}

    registry.advance(100)
    assert registry.still_hold(both)
    for _ in range(5):
        registry.advance(0.5)
        registry.note(Heartbeat("b", [2, 3]))
    assert registry.workers == {2: "b"}
    assert not registry.still_hold(both)


def test_partitions_go_back_to_a_live_worker_when_a_stale_claim_lapses():
    registry = WorkerRegistry(timeout=1)
    registry.note(Heartbeat("live", [0, 1]))
    registry.note(Heartbeat("stale", [0, 1]))
    for _ in range(3):
        registry.advance(0.5)
        registry.note(Heartbeat("live", [0, 1]))
    assert registry.workers == {0: "live"}
