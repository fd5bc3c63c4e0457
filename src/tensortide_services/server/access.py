"""Who may ask."""

import hmac
import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from ipaddress import ip_address

from starlette.types import Scope

from tensortide.errors import InputError
from tensortide_services.server.faults import RequestError

TOKEN_VARIABLE = "TENSORTIDE_TOKEN"

_SHORTEST_TOKEN = 16


class Access:
    """With a token, whoever has it. Without, whoever reaches the port under a name that a web page
    cannot have pointed there: an address, localhost, or one of `names`."""

    def __init__(self, token: str | None = None, names: Iterable[str] = ()) -> None:
        self.token = token.encode() if token else None
        self._names = {"localhost", *(name.lower().rstrip(".") for name in names)}

    @classmethod
    def for_address(
        cls, host: str, token: str | None, no_token: bool, names: Iterable[str]
    ) -> "Access":
        token = (token or "").strip()
        if token and no_token:
            raise InputError(f"{TOKEN_VARIABLE} is set; unset it, or leave out --no-token")
        if token and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", token):
            raise InputError(
                f"{TOKEN_VARIABLE} needs at least {_SHORTEST_TOKEN} ASCII characters and no "
                "spaces; `openssl rand -hex 16` makes one"
            )
        if not (token or no_token or _is_loopback(host)):
            raise InputError(
                f"on {host or 'every address'}, others could read every id's history: set "
                f"{TOKEN_VARIABLE}, or pass --no-token if something else guards the port"
            )
        return cls(token, names)

    def check(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if self.token:
            if not hmac.compare_digest(_offered(headers.get(b"authorization", b"")), self.token):
                message = "send the token as `Authorization: Bearer TOKEN`"
                raise RequestError(HTTPStatus.UNAUTHORIZED, message, "Authorization")
        elif (name := _name_in(headers.get(b"host", b""))) and name not in self._names:
            message = f"to serve under the name {name}, start the server with --allow-host"
            raise RequestError(HTTPStatus.FORBIDDEN, message, "Host")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


@lru_cache(64)
def _name_in(header: bytes) -> str | None:
    """None for an address."""
    name = re.sub(r":\d*$", "", header.decode("latin-1")).lower().rstrip(".")
    with suppress(ValueError):
        ip_address(name.removeprefix("[").removesuffix("]"))
        return None
    return name


def _offered(header: bytes) -> bytes:
    """A browser sends the token as the password of any user."""
    scheme, _, value = header.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.strip() if scheme.lower() == b"bearer" else b""
