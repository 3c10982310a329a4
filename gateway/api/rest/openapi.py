"""The API's own OpenAPI document, and a page that shows it with no outside asset."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import msgspec
from django.http import HttpResponse
from rest_framework.response import Response

from gateway.api import schemas
from gateway.api.request import Request
from gateway.api.schemas import Answer, Page
from gateway.api.views import PublicAPIView
from gateway.discovery.tool_listing import DIALECTS, FILTERS, AnthropicTool, OpenAITool, ToolEntry
from gateway.domain.answers import Refusal
from gateway.domain.requests import CallRequest
from gateway.domain.states import Status
from registry.adapters.base import JSON

PAGE = b"""<!doctype html><html lang="en"><meta charset="utf-8"><title>Agent-Reach API</title>
<link rel="stylesheet" href="/v1/docs/swagger-ui.css"><div id="api"></div>
<script src="/v1/docs/swagger-ui-bundle.js"></script><script src="/v1/docs/start.js"></script></html>"""
START = b'SwaggerUIBundle({url: "/v1/openapi.json", dom_id: "#api", validatorUrl: null});'
POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"

Number = Annotated[float, msgspec.Meta(ge=0)]
Dialect = Literal[DIALECTS]  # type: ignore[valid-type]
TOOLS = (ToolEntry, AnthropicTool, OpenAITool)
OAUTH_ERRORS = dict.fromkeys((400, 401, 429, 503), (schemas.OAuthError, Answer))


class Operation(NamedTuple):
    id: str
    summary: str
    responses: Mapping[int, Sequence[Any]]  # By status, the types that the body may have.
    query: Mapping[str, Any] = {}
    body: Any = None
    form: Any = None


OPERATIONS = {
    "post /v1/token": Operation(
        "openSession", "Open a session", {200: [schemas.Token], **OAUTH_ERRORS}, form=schemas.TokenForm
    ),
    "get /v1/tools": Operation(
        "listTools",
        "List or search the tools that this session may call",
        {200: [Page[ToolEntry], Page[AnthropicTool], Page[OpenAITool]], 304: []},
        dict.fromkeys(FILTERS, str) | {"dialect": Dialect, "limit": Number, "cursor": Number},
    ),
    "get /v1/tools/{tool}": Operation("getTool", "Describe a tool", {200: TOOLS, 304: []}, {"dialect": Dialect}),
    "post /v1/calls": Operation("call", "Call a tool", {200: [Answer], 202: [Answer]}, body=CallRequest),
    "get /v1/calls": Operation(
        "listCalls",
        "List the caller's own calls",
        {200: [Page[Answer]]},
        {"status": Status, "idempotency_key": str, "cursor": UUID},
    ),
    "get /v1/calls/{id}": Operation(
        "getCall", "Wait up to 60 s for a call to end", {200: [Answer]}, {"wait": Number, "result_budget": str}
    ),
    "post /v1/calls/{id}/result": Operation(
        "readResult", "Read a part of a stored result, or search it", {200: [Answer]}, body=schemas.ResultRequest
    ),
    "post /v1/calls/{id}/cancel": Operation("cancelCall", "Withdraw a call that has not started", {200: [Answer]}),
    "post /v1/calls/{id}/confirm": Operation(
        "confirmCall",
        "Confirm a call for its user",
        {200: [schemas.Confirmation], **OAUTH_ERRORS},
        form=schemas.ConfirmationForm,
    ),
    "get /v1/facts": Operation(
        "listFacts", "Fetch the facts of this session's calls again", {200: [Page[schemas.Facts]]}, {"cursor": UUID}
    ),
    "post /v1/access-requests": Operation(
        "requestAccess", "Ask staff for a tool", {202: [schemas.Receipt]}, body=schemas.AccessRequest
    ),
}


def _schema(types: Sequence[Any], components: JSON) -> JSON:
    """The schema of a value that has any of these types. The types that it refers to are added to `components`."""
    found, named = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    components.update(named)
    return found[0] if len(found) == 1 else {"anyOf": found}


def _describe(path: str, operation: Operation, components: JSON) -> JSON:
    def content(types: Sequence[Any], media_type: str = "application/json") -> JSON:
        return {"content": {media_type: {"schema": _schema(types, components)}}} if types else {}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    for name, kind in operation.query.items():
        parameters.append({"name": name, "in": "query", "schema": _schema([kind], components)})
    responses = {"default": {"description": "Refused or failed: see `error`", **content([Answer])}}
    for status, types in operation.responses.items():
        responses[str(status)] = {"description": "Done" if status < 300 else "Not done", **content(types)}
    described: JSON = {"operationId": operation.id, "summary": operation.summary, "parameters": parameters}
    if operation.body:
        described["requestBody"] = {"required": True, **content([operation.body])}
    if operation.form:
        described["requestBody"] = {"required": True, **content([operation.form], "application/x-www-form-urlencoded")}
        described["security"] = [{"client": []}, {}]
    return described | {"responses": responses}


@cache
def document() -> JSON:
    paths: JSON = {}
    components: JSON = {}
    for route, operation in OPERATIONS.items():
        method, path = route.split()
        paths.setdefault(path, {})[method] = _describe(path, operation, components)
    # Fields with defaults are sent too, unless they are unset.
    components["Answer"]["required"] = [each.name for each in fields(Answer) if each.default is not msgspec.UNSET]
    schemes = {"session": {"type": "http", "scheme": "bearer"}, "client": {"type": "http", "scheme": "basic"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Agent-Reach", "version": version("django-agent-reach")},
        "security": [{"session": []}],
        "paths": paths,
        "components": {"securitySchemes": schemes, "schemas": components},
    }


class DocumentView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        return Response(document())


class SwaggerView(PublicAPIView):
    async def get(self, request: Request, asset: str = "") -> HttpResponse:
        if asset in ("swagger-ui.css", "swagger-ui-bundle.js"):
            folder = files("drf_spectacular_sidecar") / "static/drf_spectacular_sidecar/swagger-ui-dist"
            body = (folder / asset).read_bytes()
        elif asset in ("", "start.js"):
            body = START if asset else PAGE
        else:
            raise Refusal("not_found", "There is no such file.")
        kind = {"": "html", "css": "css", "js": "javascript"}[asset.rpartition(".")[2]]
        return HttpResponse(body, f"text/{kind}; charset=utf-8", headers={"content-security-policy": POLICY})
