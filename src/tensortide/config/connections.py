"""The tables that say where Kafka and Redis are."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from tensortide.errors import InputError

KafkaConfig = dict[str, str | int | float | bool]

_WAIT = 45.0


class RedisConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str = "redis://localhost:6379"
    """As redis-py reads it: rediss:// for TLS, with options such as ?ssl_ca_certs=FILE. With
    +sentinel or +cluster after the scheme, it lists several hosts."""
    username: str | None = None
    password: str | None = None
    sentinel_username: str | None = None
    sentinel_password: str | None = None
    failover_wait: Annotated[float, msgspec.Meta(ge=0)] = _WAIT
    """Seconds for which a request waits for a new primary, under Sentinel or Cluster."""

    def __post_init__(self) -> None:
        # A password with a bare / ? or # would be read, and later shown, as part of the address.
        try:
            parts = urlsplit(self.url)
            hosts = self.hosts
            sound = (
                self.seconds_to_wait >= 0 and "@" not in parts.path + parts.query + parts.fragment
            )
        except ValueError:
            sound = False
        if not sound or not re.fullmatch(r"unix|rediss?(\+sentinel|\+cluster)?", parts.scheme):
            raise InputError(
                "the Redis URL must look like redis://[USER:PASSWORD@]HOST:PORT[/DB], or start "
                "with rediss://, redis+sentinel://, redis+cluster:// or unix://; percent-encode "
                "punctuation in a password"
            )
        if len(hosts) > 1 and not self.failover:
            raise InputError("for several hosts, start with redis+sentinel:// or redis+cluster://")
        if self.failover == "sentinel" and not re.fullmatch(r"/[^/]+(/\d*)?", parts.path):
            raise InputError("write redis+sentinel://HOST:PORT,HOST:PORT/PRIMARY_NAME[/DB]")
        if self.failover == "cluster" and parts.path not in ("", "/", "/0"):
            raise InputError("Redis Cluster has only database 0")

    @property
    def failover(self) -> str:
        """Either "sentinel" or "cluster", or empty for a single server."""
        return urlsplit(self.url).scheme.partition("+")[2]

    @property
    def seconds_to_wait(self) -> float:
        """For a new primary. The URL's option counts unless the key has been changed."""
        option = dict(parse_qsl(urlsplit(self.url).query)).get("failover_wait")
        seconds = float(option) if option and self.failover_wait == _WAIT else self.failover_wait
        return seconds if self.failover else 0.0

    @property
    def hosts(self) -> list[tuple[str, int]]:
        usual_port = 26379 if self.failover == "sentinel" else 6379
        listed = urlsplit(self.url).netloc.rpartition("@")[2].split(",")
        hosts = [urlsplit(f"//{host.strip()}") for host in listed]
        return [(host.hostname or "localhost", host.port or usual_port) for host in hosts]

    @property
    def primary_name(self) -> str:
        """By which the Sentinels know it."""
        return unquote(urlsplit(self.url).path.split("/")[1])

    @property
    def address(self) -> str:
        """Where the server is, without any secret."""
        parts = urlsplit(self.url)
        return parts.netloc.rpartition("@")[2] or parts.path

    def __repr__(self) -> str:
        return f"RedisConfig({self.address})"
