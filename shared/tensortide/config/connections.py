"""The tables that say where Kafka and Redis are."""

import msgspec

KafkaConfig = dict[str, str | int | float | bool]


class RedisConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str = "redis://localhost:6379"
