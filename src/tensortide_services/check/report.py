"""All checks of a configuration."""

import logging

import msgspec
from confluent_kafka import KafkaException

from tensortide.config.root import Config
from tensortide.errors import TensortideError
from tensortide_services.check.events import ExampleEvent, check_events, first_messages
from tensortide_services.check.finding import Finding
from tensortide_services.check.kafka import check_topics, read_metadata
from tensortide_services.check.redis import check_redis
from tensortide_services.kafka.clients import new_admin
from tensortide_services.runtime.logs import redact, secrets_of


class CheckReport(msgspec.Struct):
    ok: bool
    findings: list[Finding]
    events: list[ExampleEvent]


def check_all(config: Config) -> CheckReport:
    # The findings say what the Kafka client would log, and say it once.
    logging.getLogger("tensortide.kafka").disabled = True
    findings = list(check_redis(config))
    examples: list[ExampleEvent] = []
    try:
        metadata = read_metadata(config)
        findings += check_topics(new_admin(config), config, metadata)
        places = [
            (name, partition)
            for name in config.source_topics
            if name in metadata.topics
            for partition in metadata.topics[name].partitions
        ]
        messages = first_messages(config, places) if places else []
        about_events, examples = check_events(config, messages)
        findings += about_events
    except KafkaException as error:
        findings.append(Finding("error", "Kafka", error.args[0].str()))
    except TensortideError as error:
        findings.append(Finding("error", "Kafka", str(error)))
    secrets = secrets_of(config)
    findings = [msgspec.structs.replace(f, text=redact(f.text, secrets)) for f in findings]
    return CheckReport(all(finding.level != "error" for finding in findings), findings, examples)
