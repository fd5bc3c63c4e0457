from tensortide.backends.cpu import CpuBackend
from tensortide_services.protocol.work import Fetch, Packets, Release, Round, wrapped
from tensortide_services.worker.shards import HeldShards


def test_packets_stay_until_their_batch_or_their_epoch_is_over():
    shards = HeldShards(CpuBackend())

    def fetch(epoch, *panes):
        parts = shards.fetch(3, Fetch("r", epoch, list(panes))).parts
        return parts and list(map(bytes, parts))

    shards.keep(3, Packets("old", {1: b"z"}))
    shards.keep(3, Packets("new", {1: b"a", 2: b"b"}))
    assert (fetch("new", 2, 1), fetch("old", 1), fetch("new", 1, 7)) == ([b"b", b"a"], [b"z"], None)
    shards.release(3, Release("new", [1]))
    assert (fetch("new", 2), fetch("new", 1), fetch("old", 1)) == ([b"b"], None, None)
    empty = wrapped(b"")
    assert shards.answer(3, Round("r", "new", [1, 2], empty, empty), empty).parts is None
