"""The OpenAPI document."""

from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from tensortide_services.server.faults import Problem
from tensortide_services.server.limits import MAX_BODY_BYTES
from tensortide_services.server.questions import QUESTIONS, BatchRequest

_BATCH = "Several questions, all answered from one snapshot. One that fails leaves the others be."
_REFUSALS = {
    HTTPStatus.BAD_REQUEST: "The body is not JSON.",
    HTTPStatus.UNAUTHORIZED: "The token is missing or wrong.",
    HTTPStatus.FORBIDDEN: "The server does not go by the name in the Host header.",
    HTTPStatus.NOT_FOUND: "The model has not seen an id that it needs.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: f"The body has more than {MAX_BODY_BYTES:,} bytes.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "The field that the answer names is wrong.",
    HTTPStatus.SERVICE_UNAVAILABLE: "There is no model yet, or the answer needs Redis, now away.",
}


def openapi_document(needs_token: bool) -> dict[str, Any]:
    kinds = [Problem, BatchRequest]
    kinds += [
        kind for question in QUESTIONS.values() for kind in (question.request, question.answer)
    ]
    found, schemas = msgspec.json.schema_components(
        kinds, schema_hook=_array_schema, ref_template="#/components/schemas/{name}"
    )
    refs = dict(zip(kinds, found, strict=True))
    for schema in schemas.values():
        # A library class's docstring speaks of Python.
        schema.pop("description", None)

    def operation(name: str, description: str, request: Any, answer: Any) -> dict[str, Any]:
        responses = {"200": {"description": "The answer.", **_json(answer)}}
        for status, meaning in _REFUSALS.items():
            responses[str(status.value)] = {"description": meaning, **_json(refs[Problem])}
        body = {"required": True, **_json(refs[request])}
        fields = {"operationId": name, "description": description, "requestBody": body}
        return {"post": fields | {"responses": responses}}

    paths = {
        f"/v1/{q.name}": operation(q.name, q.description, q.request, refs[q.answer])
        for q in QUESTIONS.values()
    }
    any_answer = {"anyOf": [*(refs[q.answer] for q in QUESTIONS.values()), refs[Problem]]}
    answers = {"answers": {"type": "array", "items": any_answer}}
    schemas["BatchAnswer"] = {"type": "object", "properties": answers, "required": ["answers"]}
    batch_answer = {"$ref": "#/components/schemas/BatchAnswer"}
    paths["/v1/batch"] = operation("batch", _BATCH, BatchRequest, batch_answer)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tensortide", "version": version("tensortide")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if needs_token else [],
    }


def _json(schema: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _array_schema(kind: type) -> dict[str, Any]:
    if kind is np.ndarray:
        return {"type": "array"}
    raise NotImplementedError
