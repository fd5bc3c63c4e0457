"""The OpenAPI document as a page on which one can try each question."""

import json
from typing import Any

from tensortide_services.server.live_report import environment


def render_docs(document: dict[str, Any], nonce: str) -> str:
    schemas = document["components"]["schemas"]

    def fields(body: dict[str, Any]) -> list[dict[str, Any]]:
        schema = schemas[_name(body["content"]["application/json"]["schema"])]
        return [
            {
                "name": name,
                "kind": _kind(field),
                "default": json.dumps(field["default"]) if "default" in field else None,
                "is_required": name in schema.get("required", ()),
                "description": field.get("description", ""),
            }
            for name, field in schema["properties"].items()
        ]

    operations = []
    for path, methods in document["paths"].items():
        post = methods["post"]
        arguments = fields(post["requestBody"])
        example = {field["name"]: "" for field in arguments if field["is_required"]}
        answer = fields(post["responses"]["200"])
        operations.append(
            post | {"path": path, "arguments": arguments, "answer": answer, "example": example}
        )
    template = environment().get_template("docs.html")
    return template.render(title="API", operations=operations, nonce=nonce)


def _name(reference: dict[str, Any]) -> str:
    return reference["$ref"].rpartition("/")[2]


def _kind(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return _name(schema)
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(_kind, schema["anyOf"])))
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if isinstance(items := schema.get("items"), dict):
        return f"[{_kind(items)}]"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{{name: {_kind(values)}}}"
    return schema.get("type", "any").replace("integer", "number")
