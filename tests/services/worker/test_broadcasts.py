from tensortide_services.protocol.work import Broadcast, wrapped
from tensortide_services.worker import broadcasts


def test_a_round_that_is_read_again_does_not_wait_for_its_broadcast(monkeypatch):
    first, second, third = (Broadcast(name, wrapped(name.encode())) for name in "abc")
    # Listening once more than this would raise IndexError.
    arrivals = [[], [first], [second, third]]
    heard = broadcasts.Broadcasts(lambda _: arrivals.pop(0))
    assert heard.wait_for("a") is first.shared
    assert heard.wait_for("c") is heard.wait_for("c") is third.shared
    assert heard.wait_for("a") is heard.wait_for("b") is None
    assert list(map(heard.has_passed, "abcd")) == [True, True, False, False]

    monkeypatch.setattr(broadcasts, "_WAITING_SECONDS", 0)
    assert heard.wait_for("d") is None
