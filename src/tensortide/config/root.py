"""A whole configuration, from a TOML file and the environment."""

import os
import re
import tomllib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from tensortide.config.anomalies import AnomaliesConfig
from tensortide.config.connections import KafkaConfig, RedisConfig
from tensortide.config.events import EventsConfig
from tensortide.config.pipeline import PipelineConfig
from tensortide.core.settings import Settings, parse_settings
from tensortide.errors import InputError

_PREFIX = "TENSORTIDE_"


class RegistryConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The [schema_registry] table."""

    url: str
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    events: EventsConfig
    model: dict[str, Any] = {}
    pipeline: PipelineConfig = PipelineConfig()
    kafka: KafkaConfig = {}
    redis: RedisConfig = RedisConfig()
    schema_registry: RegistryConfig | None = None
    anomalies: AnomaliesConfig = AnomaliesConfig()

    def __post_init__(self) -> None:
        # The name goes into topics, Redis hash tags and metric labels. Without dots, no model's
        # topics can be another's.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", self.name):
            raise InputError("name takes up to 100 letters, digits, - and _, such as page-views")
        if self.settings.missing != (self.events.missing or "zero"):
            raise InputError("set missing under [events], not under [model]")
        self.anomalies.check(self.events.modes, self.events.calendar())
        if self.settings.needs_every_cell:
            raise InputError(
                f"the {self.settings.loss} loss takes only values above 0, but with missing "
                '"zero" every absent cell is 0; give a value and missing "unknown"'
            )

    def __repr__(self) -> str:
        """Leaves out the tables that hold secrets."""
        return f"Config(name={self.name!r}, events={self.events!r}, model={self.model!r}, ...)"

    def with_rank(self, rank: int) -> "Config":
        return msgspec.structs.replace(self, model=self.model | {"rank": rank})

    @property
    def source_topics(self) -> list[str]:
        """The topics that hold the events, sorted."""
        return sorted(set(self.events.topics or [f"{self.name}.events"]))

    @property
    def settings(self) -> Settings:
        is_gaussian = self.events.value or self.model.get("solver") in ("dtd", "implicit")
        loss = "gaussian" if is_gaussian else "poisson"
        return parse_settings(
            {"loss": loss, "missing": self.events.missing or "zero", **self.model}
        )


def load_config(path: Path, environment: Mapping[str, str] = os.environ) -> Config:
    return parse_config(read_tables(path, environment), str(path))


def read_tables(path: Path, environment: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """A file's tables with the environment's overrides, not yet checked."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if isinstance(tables.get("kafka"), dict):
        tables["kafka"] = _with_dotted_keys(tables["kafka"])
    for key in ("fields", "expire"):
        if isinstance(events := tables.get("events"), dict) and isinstance(events.get(key), dict):
            events[key] = _with_dotted_keys(events[key])
    for variable, text in environment.items():
        # Kubernetes sets variables such as TENSORTIDE_WORKER_PORT, which are not meant for us.
        if variable == f"{_PREFIX}NAME" or (variable.startswith(_PREFIX) and "__" in variable):
            _override(tables, variable, text)
    return tables


def parse_config(tables: dict[str, Any], origin: str = "settings") -> Config:
    """Check a configuration's tables. An error names the key and never shows a secret."""
    events = tables.get("events")
    if isinstance(events, dict) and isinstance(events.get("start"), date):
        tables = tables | {"events": events | {"start": events["start"].isoformat()}}
    try:
        return msgspec.convert(tables, Config, strict=False)
    except msgspec.ValidationError as error:
        message = str(error).replace("Object contains unknown field", "unknown key")
        message = message.replace("Object missing required field", "missing key")
        raise InputError(f"{origin}: {message.replace('`$.', '`')}") from None


def _with_dotted_keys(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `bootstrap.servers` without quotes as a nested table."""
    flat = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat.update(_with_dotted_keys(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _override(tables: dict[str, Any], variable: str, text: str) -> None:
    *path, key = variable.removeprefix(_PREFIX).lower().split("__")
    if path and path[0] not in Config.__struct_fields__:
        raise InputError(f"{variable}: there is no table [{path[0]}]")
    value: Any = text
    if path[:1] == ["kafka"] and key != "log_level":
        path, key = ["kafka"], ".".join([*path[1:], key]).replace("_", ".")
    elif path == ["events"] and key in ("modes", "seen", "topics"):
        value = [mode.strip() for mode in text.split(",")]
    elif path[:1] == ["model"]:
        value = _number_or_text(text)
    for name in path:
        tables = tables.setdefault(name, {})
        if not isinstance(tables, dict):
            raise InputError(f"{variable}: {name} is not a table")
    tables[key] = value


def _number_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
