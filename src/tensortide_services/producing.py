"""Sending a file's events to the events topic."""

from tensortide.config.root import Config
from tensortide.ingest.files.messages import as_messages
from tensortide.ingest.files.options import Advance
from tensortide.ingest.files.reading import FileEvents
from tensortide_services.kafka.sender import EventSender


def send_events(
    config: Config, found: FileEvents, arrow: bool = False, advance: Advance = lambda _: None
) -> None:
    """Returns once Kafka has them all."""
    with EventSender(config) as sender:
        for payloads, events in as_messages(config, found, arrow):
            for payload in payloads:
                sender.send(payload)
            advance(events)
