"""A REST connector's configuration, and its hand-declared operations as an OpenAPI document."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from registry.adapters.base import JSON, Strict
from registry.adapters.http.config import HttpConfig

_Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_Type = Literal["string", "integer", "number", "boolean", "array", "object"]
_PARAMETER_KEYS = ("in", "required", "style", "explode")


def _plain_path(text: str) -> str:
    if text and (not re.fullmatch(r"(/[\w.~-]+)+/?(\?[\w.~=&-]+)?", text, re.ASCII) or ".." in text):
        raise ValueError("must be a path on the system's own host, such as /openapi.json")
    return text


class Declared(Strict):
    method: Annotated[_Method, BeforeValidator(lambda text: str(text).upper())] = "GET"
    path: Annotated[str, Field(pattern="^/")]
    description: str = ""
    # A type's name, or a JSON Schema that may also hold `_PARAMETER_KEYS`.
    parameters: dict[str, _Type | dict[str, Any]] = Field(default_factory=dict)
    body: dict[str, Any] | None = None
    content_type: str = "application/json"

    def as_openapi(self, name: str) -> JSON:
        parameters = []
        for parameter, given in self.parameters.items():
            schema: JSON = {"type": given} if isinstance(given, str) else dict(given)
            place = {key: schema.pop(key) for key in _PARAMETER_KEYS if isinstance(schema.get(key), str | bool)}
            location = "path" if f"{{{parameter}}}" in self.path else "query"
            parameters.append({"name": parameter, "in": location, "schema": schema} | place)
        operation: JSON = {"operationId": name, "description": self.description, "parameters": parameters}
        if self.body is not None:
            operation["requestBody"] = {"required": True, "content": {self.content_type: {"schema": self.body}}}
        return operation


class RestConfig(HttpConfig):
    health_path: Annotated[str, Field(pattern=r"^(/[!-~]*)?$")] = Field(
        "", description="A path that must answer GET with 2xx."
    )
    openapi_path: Annotated[str, AfterValidator(_plain_path)] = Field(
        "", description="Where the system serves its document, from the root of its host, such as `/openapi.json`."
    )
    operations: dict[str, Declared] = Field(
        default_factory=dict, description="Tools declared by hand, each with `method` and `path`."
    )

    def route(self) -> JSON:
        return self.model_dump(mode="json", exclude={"operations", "health_path", "openapi_path"})
