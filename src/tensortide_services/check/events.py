"""How the first messages of the events topic would be read."""

import time
from collections.abc import Sequence
from contextlib import closing

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Message, TopicPartition

from tensortide.config.root import Config
from tensortide.ingest.events.decoder import Decoder
from tensortide_services.check.finding import Finding, Level
from tensortide_services.check.kafka import TIMEOUT_SECONDS
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, is_end
from tensortide_services.kafka.schema_registry import translator

_MESSAGES_READ, _EVENTS_SHOWN, _REJECTS_SHOWN = 1000, 5, 3


class ExampleEvent(msgspec.Struct, frozen=True):
    ids: dict[str, str]
    time: str
    window: str
    value: float


def first_messages(config: Config, topic: str, partitions: int) -> list[Message]:
    """Joins no group and commits nothing."""
    messages: list[Message] = []
    unfinished, deadline = set(range(partitions)), time.monotonic() + 2 * TIMEOUT_SECONDS
    with closing(new_consumer(config, "check", EXACT_READING)) as consumer:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        while unfinished and len(messages) < _MESSAGES_READ and time.monotonic() < deadline:
            for message in consumer.consume(_MESSAGES_READ - len(messages), 0.1):
                if is_end(message):
                    unfinished.discard(message.partition() or 0)
                else:
                    messages.append(message)
    return messages


def check_events(
    config: Config, messages: Sequence[Message]
) -> tuple[list[Finding], list[ExampleEvent]]:
    if not messages:
        return [Finding("warning", "Events", "found none to try the configuration on")], []
    decoder = Decoder(config, translator(config))
    events, rejects, _ = decoder.decode([message.value() for message in messages])
    summary = f"{len(events):,} of the first {len(events) + len(rejects):,} can be read"
    level: Level = "error" if not len(events) else "warning" if rejects else "ok"
    findings = [Finding(level, "Events", summary)]
    first_of_each = {reject.reason: messages[reject.source] for reject in reversed(rejects)}
    for reason, message in list(first_of_each.items())[-_REJECTS_SHOWN:]:
        place = f"partition {message.partition()}, offset {message.offset()}"
        findings.append(Finding("warning", "Events", f"{place}: {reason}"))

    shown, calendar = events[:_EVENTS_SHOWN], decoder.calendar
    examples = [
        ExampleEvent(
            dict(zip(config.events.modes, ids, strict=True)),
            str(moment) if calendar.counts_steps else calendar.local(moment).isoformat(" "),
            calendar.label(calendar.start(moment)),
            value,
        )
        for moment, value, *ids in zip(
            shown.times.tolist(),
            shown.values.tolist(),
            *(mode.tolist() for mode in shown.ids),
            strict=True,
        )
    ]
    return findings, examples
