"""How the first messages of the source topics would be read."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Message, TopicPartition

from tensortide.config.root import Config
from tensortide.errors import InputError
from tensortide.ingest.events.arrow import ARROW_MARKS
from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.events.message_fields import Translate
from tensortide.ingest.files.account import NullWords
from tensortide_services.check.finding import Finding, Level
from tensortide_services.check.kafka import TIMEOUT_SECONDS
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.offsets import EXACT_READING, is_end
from tensortide_services.kafka.schema_registry import translator

_MESSAGES_READ, _EVENTS_SHOWN, _REJECTS_SHOWN = 1000, 5, 3
_CHARACTERS_SHOWN = 600


class ExampleEvent(msgspec.Struct, frozen=True):
    ids: dict[str, str]
    time: str
    window: str
    value: float
    message: str
    """The one that it came from."""


def first_messages(config: Config, partitions: list[tuple[str, int]]) -> list[Message]:
    """Joins no group and commits nothing."""
    messages: list[Message] = []
    unfinished, deadline = set(partitions), time.monotonic() + 2 * TIMEOUT_SECONDS
    with closing(new_consumer(config, "check", EXACT_READING)) as consumer:
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unfinished])
        while unfinished and len(messages) < _MESSAGES_READ and time.monotonic() < deadline:
            for message in consumer.consume(_MESSAGES_READ - len(messages), 0.1):
                if is_end(message):
                    unfinished.discard((message.topic() or "", message.partition() or 0))
                else:
                    messages.append(message)
    return messages


def check_events(
    config: Config, messages: Sequence[Message]
) -> tuple[list[Finding], list[ExampleEvent]]:
    try:
        translate = translator(config)
        decoder = Decoder(config, translate)
    except InputError as error:
        return [Finding("error", "Events", str(error))], []
    if not messages:
        return [Finding("warning", "Events", "found none to try the configuration on")], []
    events, rejects, filtered = decoder.decode(
        [message.value() for message in messages],
        [message.key() for message in messages],
        np.array([message.timestamp()[1] for message in messages]),
    )
    summary = f"{len(events):,} of the first {len(events) + len(rejects) + filtered:,} can be read"
    summary += f", and {filtered:,} are filtered out" if filtered else ""
    level: Level = "ok" if len(events) and not rejects else "warning"
    findings = [Finding("error" if rejects and not len(events) else level, "Events", summary)]

    used = {*events.sources.tolist(), *(reject.source for reject in rejects)}
    if unused := [message for n, message in enumerate(messages) if n not in used]:
        text = f"{_place(unused[0])}: filtered out\n{_shown(unused[0], decoder, translate)}"
        findings.append(Finding("ok", "Events", text))
    first_of_each = {reject.reason: messages[reject.source] for reject in reversed(rejects)}
    for reason, message in list(first_of_each.items())[-_REJECTS_SHOWN:]:
        text = f"{_place(message)}: {reason}\n{_shown(message, decoder, translate)}"
        findings.append(Finding("warning", "Events", text))
    null_words = NullWords(config.events)
    null_words.look_at(events.ids)
    findings += [Finding("warning", "Events", note) for note in null_words.notes()]

    shown, calendar = events[:_EVENTS_SHOWN], decoder.calendar
    examples = [
        ExampleEvent(
            dict(zip(config.events.modes, ids, strict=True)),
            str(moment) if calendar.counts_steps else calendar.local(moment).isoformat(" "),
            calendar.label(calendar.start(moment)),
            value,
            _shown(messages[source], decoder, translate),
        )
        for source, moment, value, *ids in zip(
            shown.sources.tolist(),
            shown.times.tolist(),
            shown.values.tolist(),
            *(mode.tolist() for mode in shown.ids),
            strict=True,
        )
    ]
    return findings, examples


def _place(message: Message) -> str:
    return f"{message.topic()}, partition {message.partition()}, offset {message.offset()}"


def _shown(message: Message, decoder: Decoder, translate: Translate | None) -> str:
    """A message as the mapping gets it."""
    key = f"$key = {_as_text(message.key(), translate)}, " if decoder.needs_keys else ""
    stamp = f"$timestamp = {message.timestamp()[1]}, " if decoder.needs_timestamps else ""
    return key + stamp + _as_text(message.value(), translate)


def _as_text(payload: bytes | None, translate: Translate | None) -> str:
    if payload is None:
        return "null"
    if payload.startswith(ARROW_MARKS):
        return f"an Arrow batch of {len(payload):,} bytes"
    if translate and payload.startswith(b"\0"):
        with suppress(InputError):
            payload = translate(payload)
    text = " ".join(payload.decode(errors="backslashreplace").split())
    # Connect puts its long schema before the payload.
    half = _CHARACTERS_SHOWN // 2
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:half]} … {text[-half:]}"
