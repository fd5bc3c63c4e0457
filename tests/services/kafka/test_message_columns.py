import pytest
from confluent_kafka import Message

from tensortide_services.kafka.message_columns import MessageColumns


@pytest.mark.parametrize("length", [1, 100])
@pytest.mark.parametrize(
    "runs",
    [
        [(0, 5, 1), (0, 6, 1), (0, 7, 1)],
        [(0, 5, 1), (0, 7, 1), (0, 8, 1)],
        [(0, 5, 1), (0, 6, 2), (0, 7, 2)],
        [(0, 5, 1), (1, 90, 3), (0, 7, 1)],
    ],
    ids=["a run", "a gap", "a new leader", "another partition in a gap"],
)
def test_each_message_keeps_its_offset_and_leader_epoch(runs, length):
    places = [(p, at * length + n, epoch) for p, at, epoch in runs for n in range(length)]
    messages = [Message("t", partition, at, leader_epoch=epoch) for partition, at, epoch in places]
    columns = MessageColumns.of(messages, ["t"], keys=False)
    assert [(columns.place(n)[1], *columns.identity(n)[:2]) for n in range(len(places))] == places
