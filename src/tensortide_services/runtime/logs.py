"""Logs as one JSON object a line, with the configuration's secrets taken out."""

import json
import logging
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from tensortide.config.root import Config

_SECRET_SETTING = re.compile(r"password|secret|passphrase|key\.pem|jaas|oauthbearer\.config")


class JsonFormatter(logging.Formatter):
    def __init__(self, service: str, config: Config) -> None:
        super().__init__()
        self._origin = {"service": service, "model": config.name}
        self._secrets = secrets_of(config)

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            **self._origin,
            "message": redact(super().format(record), self._secrets),
            **getattr(record, "fields", {}),
        }
        return json.dumps(entry)


def redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def secrets_of(config: Config) -> list[str]:
    """The longest first, as one may contain another."""
    url = urlsplit(config.redis.url)
    secrets = {str(value) for key, value in config.kafka.items() if _SECRET_SETTING.search(key)}
    secrets |= {url.password or "", unquote(url.password or ""), config.redis.password or ""}
    if config.schema_registry:
        secrets.add(config.schema_registry.password or "")
    secrets.add(config.redis.sentinel_password or "")
    secrets |= {value for key, value in parse_qsl(url.query) if "password" in key}
    return sorted(secrets - {""}, key=len, reverse=True)


def start_logging(service: str, config: Config) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(service, config))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
