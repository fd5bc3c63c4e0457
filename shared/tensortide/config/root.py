"""A whole configuration, from a TOML file and the environment."""

from pathlib import Path
from typing import Any

import msgspec

from tensortide.config.connections import KafkaConfig, RedisConfig
from tensortide.config.events import EventsConfig
from tensortide.config.pipeline import PipelineConfig
from tensortide.errors import InputError
from tensortide.settings import Settings, parse_settings


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    events: EventsConfig
    model: dict[str, Any] = {}
    pipeline: PipelineConfig = PipelineConfig()
    kafka: KafkaConfig = {}
    redis: RedisConfig = RedisConfig()

    @property
    def settings(self) -> Settings:
        loss = "gaussian" if self.events.value else "poisson"
        return parse_settings(
            {"loss": loss, "missing": self.events.missing or "zero", **self.model}
        )


def load_config(path: Path) -> Config:
    try:
        return msgspec.toml.decode(path.read_bytes(), type=Config)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from None
