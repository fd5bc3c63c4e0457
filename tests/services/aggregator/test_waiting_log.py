import logging

from tensortide.state.schema.pipeline import Waiting
from tensortide_services.aggregator.waiting_log import WaitingLog


def test_only_a_window_that_stays_open_is_logged_and_once_a_minute(caplog):
    caplog.set_level(logging.INFO)
    waiting_log = WaitingLog()
    for second in range(200):
        waiting_log.note(Waiting(second, str(min(second // 10, 10)), "why"), second)
    assert caplog.messages == [f"{n} events wait; the oldest window is 10: why" for n in (112, 172)]
