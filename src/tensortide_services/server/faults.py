"""Why a request gets no answer."""

import re
from http import HTTPStatus

import msgspec

_PATH = re.compile(r" - at `(?:key` in `)?\$\.?([^`]*)`$")
_NAMED = re.compile(
    r"Object (?:missing required|contains unknown) field `(.*?)`(?: - at `|$)", re.S
)


class Problem(msgspec.Struct):
    """Why a question has no answer."""

    status: int
    """The HTTP status."""
    error: str
    """What is wrong."""
    field: str | None = None
    """The path of the field at fault, such as `k` or `questions[2].mode`."""


class RequestError(Exception):
    def __init__(self, status: int, error: str, field: str | None = None) -> None:
        self.problem = Problem(int(status), error, field)

    @classmethod
    def invalid(cls, field: str, error: str) -> "RequestError":
        return cls(HTTPStatus.UNPROCESSABLE_ENTITY, error, field)

    @classmethod
    def of_decoding(cls, error: Exception) -> "RequestError":
        if not isinstance(error, msgspec.ValidationError):
            return cls(HTTPStatus.BAD_REQUEST, f"the body is not JSON: {error}", "body")
        text = str(error)
        path = [found[1] for found in (_PATH.search(text), _NAMED.match(text)) if found]
        return cls.invalid(".".join(filter(None, path)).replace("[...]", "") or "body", text)
