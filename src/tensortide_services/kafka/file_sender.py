"""Sending a file's events so that each arrives once, however often the sending is interrupted."""

import hashlib
import time
from contextlib import closing

from confluent_kafka import KafkaException

from tensortide.config.root import Config
from tensortide.coverage import fingerprints
from tensortide.ingest.files.messages import as_messages
from tensortide.ingest.files.options import Advance
from tensortide.ingest.files.reading import FileEvents
from tensortide_services.kafka.send_record import HEADER, SendRecord
from tensortide_services.kafka.sender import EventSender

_SECONDS_BETWEEN_RECORDS = 1.0


class FileSender:
    """A file is known by its events, whatever it is called and however it is saved."""

    def __init__(self, config: Config, found: FileEvents, topic: str | None = None) -> None:
        self._config, self._found, self._topic = config, found, topic
        self.arrived = 0
        """The events that Kafka is known to have. It may have more."""
        self.sent_before = 0
        """The events that earlier runs sent. An estimate if messages hold several."""

    def send(self, arrow: bool, again: bool, advance: Advance = lambda _: None) -> None:
        """Returns once Kafka has them all."""
        with (
            EventSender(self._config, self._topic) as sender,
            closing(SendRecord(self._config, sender.topic, self._digest())) as record,
        ):
            try:
                record.begin(arrow, again)
                if record.is_complete:
                    self.arrived = self.sent_before = len(self._found.events)
                else:
                    self._send_the_rest(sender, record, advance)
            except KafkaException as error:
                raise sender.explain(error) from None

    def _send_the_rest(self, sender: EventSender, record: SendRecord, advance: Advance) -> None:
        next_messages, mark = record.next_messages, record.mark.encode() + b"%d"
        partitions, messages, done, recorded_at = len(next_messages), 0, 0, 0.0
        for payloads, events in as_messages(self._config, self._found, record.arrow):
            skipped = 0
            for number, payload in enumerate(payloads, messages):
                if number < next_messages[number % partitions]:
                    skipped += 1
                else:
                    sender.send(payload, number % partitions, [(HEADER, mark % number)])
            messages, done = messages + len(payloads), done + events
            self.sent_before += events * skipped // len(payloads)
            if time.monotonic() - recorded_at > _SECONDS_BETWEEN_RECORDS:
                sender.flush()
                self.arrived = done
                record.save(messages)
                recorded_at = time.monotonic()
            advance(events)
        sender.flush()
        self.arrived = done
        record.save(messages, is_complete=True)

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for _, events in self._found.events.by_window():
            digest.update(fingerprints(events).tobytes() + events.values.tobytes())
        return digest.hexdigest()[:24]
