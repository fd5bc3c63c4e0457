"""The tables that say where Kafka and Redis are."""

from urllib.parse import urlsplit

import msgspec

from tensortide.errors import InputError

KafkaConfig = dict[str, str | int | float | bool]


class RedisConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str = "redis://localhost:6379"
    """As redis-py reads it: rediss:// for TLS, with options such as ?ssl_ca_certs=FILE."""
    username: str | None = None
    password: str | None = None

    def __post_init__(self) -> None:
        # A password with a bare / ? or # would be read, and later shown, as part of the address.
        try:
            parts = urlsplit(self.url)
            _ = parts.port
            sound = "@" not in parts.path + parts.query + parts.fragment
        except ValueError:
            sound = False
        if not sound or parts.scheme not in ("redis", "rediss", "unix"):
            raise InputError(
                "the Redis URL must look like redis://[USER:PASSWORD@]HOST:PORT[/DB], or start "
                "with rediss:// or unix://; percent-encode punctuation in a password"
            )

    @property
    def address(self) -> str:
        """Where the server is, without any secret."""
        parts = urlsplit(self.url)
        return parts.netloc.rpartition("@")[2] or parts.path

    def __repr__(self) -> str:
        return f"RedisConfig({self.address})"
