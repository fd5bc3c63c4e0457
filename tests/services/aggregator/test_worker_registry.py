from tensortide_services.aggregator.worker_registry import WorkerRegistry
from tensortide_services.protocol.work import Heartbeat


def test_each_live_worker_gets_one_partition():
    now = [0]
    registry = WorkerRegistry(lambda: now[0])
    registry.note(Heartbeat("a", [0, 1, 2, 3]))
    registry.note(Heartbeat("b", [2, 3]))
    assert registry.partitions() == [0, 2]
    now[0] = 60
    registry.note(Heartbeat("b", [2, 3]))
    assert registry.partitions() == [2]
    registry.note(Heartbeat("b", [0, 1, 2, 3]))
    assert registry.partitions() == [0]
