"""Rewrites a Swagger 2.0 operation in OpenAPI 3's terms, so that one importer serves both."""

from registry.adapters.base import JSON
from registry.adapters.rest.bodies import FORM, MULTIPART
from registry.adapters.rest.references import Node

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def server(root: JSON) -> str:
    schemes = root.get("schemes") or ["https"]
    return f"{'https' if 'https' in schemes else 'http'}://{root.get('host', '')}{root.get('basePath', '')}"


def upgrade(parameters: list[Node], consumes: list[str]) -> tuple[list[Node], Node | None]:
    """The parameters that remain parameters, and the request body."""
    kept, fields, body = [], [], None
    for parameter, file in parameters:
        if parameter["in"] == "body":
            content = {media: {"schema": parameter.get("schema", {})} for media in consumes or ["application/json"]}
            body = Node(parameter | {"content": content}, file)
        elif parameter["in"] == "formData":
            fields.append(Node(parameter, file))
        else:
            kept.append(Node(parameter | _style(parameter) | {"schema": parameter.get("schema", parameter)}, file))
    return kept, _form(fields, consumes) if fields else body


def _style(parameter: JSON) -> JSON:
    collection = parameter.get("collectionFormat")
    return {"explode": collection == "multi"} | ({"style": _STYLES[collection]} if collection in _STYLES else {})


def _form(nodes: list[Node], consumes: list[str]) -> Node:
    fields = {field["name"]: field for field, _ in nodes}
    has_file = any(field.get("type") == "file" for field in fields.values())
    required = [name for name, field in fields.items() if field.get("required")]
    media = {
        "schema": {"type": "object", "properties": fields, "required": required, "additionalProperties": False},
        "encoding": {name: _style(field) for name, field in fields.items() if field.get("type") == "array"},
    }
    media_type = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
    return Node({"required": bool(required), "content": {media_type: media}}, nodes[0].file)
