"""The questions, as `Client`'s signatures and docstrings describe them.

Routes, the checks of requests and the OpenAPI document all come from here.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from tensortide.client import Client
from tensortide.core.limits import MAX_ORDER
from tensortide_services.server.faults import Problem
from tensortide_services.server.limits import MAX_K, MAX_LISTED, MAX_QUESTIONS

# A larger float has lost the last digits of its id.
_FLOAT: Any = Annotated[float, Meta(ge=-(2**53), le=2**53)]
_ID: Any = str | int | _FLOAT
_IDS: Any = Annotated[list[_ID], Meta(max_length=MAX_LISTED)]
_BY_MODE: Any = Annotated[dict[str, _ID | _IDS], Meta(max_length=MAX_ORDER)]
_COLUMN: Any = Annotated[list[Any], Meta(max_length=MAX_LISTED)]
_RECORDS: Any = Annotated[list[dict[str, Any]], Meta(max_length=MAX_LISTED)]
# Where the annotation says too little.
_BY_NAME: dict[str, Any] = {
    "k": Annotated[int, Meta(ge=1, le=MAX_K)],
    "interval": Annotated[float, Meta(gt=0, lt=1)] | None,
    "min_score": float,
    "since": _ID | None,
    "until": _ID | None,
    "frame": _RECORDS | dict[str, _COLUMN],
}
_VALUES_AT_ONCE = 4096
_MEANINGS = {"frame": "A list of events, or an object with a column for each of their fields."}
# A result without fields is given the question's name, or these.
_RESULT_FIELDS = {"factor": ("ids", "rows"), "score": ("scores",)}


class Provenance(msgspec.Struct):
    """What an answer was made from."""

    version: int | None
    """The commit that the snapshot is of; null for a file."""
    age: float
    """Seconds since the snapshot was last known to be the latest."""
    stale: bool
    """Whether the last attempt to refresh it failed."""
    history_version: int | None
    """The commit that histories were read from, which may be a later one."""
    without_history: bool
    """Whether Redis did not give a history, so that the id was taken to have none."""


class ServedQuestion(NamedTuple):
    name: str
    description: str
    request: Any
    """A struct of the method's arguments."""
    answer: Any
    """A struct of its result's fields, and `snapshot`."""
    fields: tuple[str, ...]
    """Those of the result."""

    def as_answer(self, result: Any, snapshot: Provenance) -> Any:
        if isinstance(result, msgspec.Struct):
            return self.answer(*msgspec.structs.astuple(result), snapshot)
        return self.answer(*(result if isinstance(result, tuple) else [result]), snapshot)


def _describe(name: str, method: Callable[..., Any]) -> ServedQuestion:
    hints, text = get_type_hints(method), inspect.getdoc(method) or ""
    title, fields = name.title().replace("_", ""), list[Any]()
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        kind = _BY_NAME.get(parameter.name) or _as_json(hints[parameter.name])
        if meaning := re.search(rf"^    {parameter.name}: (.*(?:\n {{8}}.*)*)", text, re.M):
            kind = Annotated[
                kind, Meta(description=_MEANINGS.get(parameter.name, _plain(meaning[1])))
            ]
        default = [] if parameter.default == () else parameter.default
        fields.append((parameter.name, kind, *([] if default is parameter.empty else [default])))
    request = msgspec.defstruct(f"{title}Request", fields, kw_only=True, forbid_unknown_fields=True)

    result = hints["return"]
    if isinstance(result, type) and issubclass(result, msgspec.Struct):
        kinds = {field.name: field.type for field in msgspec.structs.fields(result)}
    else:
        parts = get_args(result) if get_origin(result) is tuple else [result]
        kinds = dict(zip(_RESULT_FIELDS.get(name, [name]), parts, strict=True))
    answer = msgspec.defstruct(f"{title}Answer", [*kinds.items(), ("snapshot", Provenance)])
    description = _plain(re.split(r"^\w+:$", text, flags=re.M)[0])
    return ServedQuestion(name, description, request, answer, tuple(kinds))


def _as_json(annotation: Any) -> Any:
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return reduce(or_, map(_as_json, get_args(annotation)))
    return {Iterable: _IDS, Mapping: _BY_MODE, float: _FLOAT}.get(origin or annotation, annotation)


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text).split())


def _in_batch(question: ServedQuestion) -> Any:
    name = question.request.__name__.replace("Request", "Question")
    return msgspec.defstruct(
        name, [], bases=(question.request,), tag_field="question", tag=question.name
    )


QUESTIONS = {
    name: _describe(name, method)
    for name, method in vars(Client).items()
    if inspect.isfunction(method) and not name.startswith("_") and name != "close"
}
_IN_BATCH = {_in_batch(question): question for question in QUESTIONS.values()}
QUESTION_OF: dict[type, ServedQuestion] = _IN_BATCH | {q.request: q for q in QUESTIONS.values()}
"""By the type of a decoded request."""

_ANY_QUESTION: Any = reduce(or_, _IN_BATCH)
_BATCH_LIMITS = Meta(
    min_length=1,
    max_length=MAX_QUESTIONS,
    description="Each has the name of a question as `question`, beside that question's arguments.",
)
BatchRequest: Any = msgspec.defstruct(
    "BatchRequest",
    [("questions", Annotated[list[_ANY_QUESTION], _BATCH_LIMITS])],
    forbid_unknown_fields=True,
)


def encode(answer: Problem | Any) -> bytes:
    return _ENCODER.encode(answer)


def _as_builtin(value: np.ndarray | np.generic) -> Any:
    if value.size <= _VALUES_AT_ONCE or len(rows := np.asarray(value)) == 1:
        return value.tolist()
    # Between two pieces, other threads get the interpreter.
    pieces = np.array_split(rows, min(len(rows), value.size // _VALUES_AT_ONCE + 1))
    return msgspec.Raw(b"[%b]" % b",".join([encode(piece.tolist())[1:-1] for piece in pieces]))


_ENCODER = msgspec.json.Encoder(enc_hook=_as_builtin)
