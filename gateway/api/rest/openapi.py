"""The API's own OpenAPI document, and a page that shows it with no outside asset."""

from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec

from gateway.api.oauth.token import EXCHANGE
from gateway.api.views import Door, Request, Response, respond
from gateway.discovery.tool_listing import DIALECTS
from gateway.domain.answers import HTTP_STATUS, Refusal
from gateway.domain.requests import CallRequest
from gateway.domain.states import Status
from registry.adapters.base import JSON, Risk

TEXT: JSON = {"type": "string"}
ANY_OBJECT: JSON = {"type": "object"}

PAGE = b"""<!doctype html><html lang="en"><meta charset="utf-8"><title>Agent-Reach API</title>
<link rel="stylesheet" href="/v1/docs/swagger-ui.css"><div id="api"></div>
<script src="/v1/docs/swagger-ui-bundle.js"></script><script src="/v1/docs/start.js"></script></html>"""
START = b'SwaggerUIBundle({url: "/v1/openapi.json", dom_id: "#api", validatorUrl: null});'
POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"


def _object(required: JSON, **optional: Any) -> JSON:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _ref(name: str) -> JSON:
    return {"$ref": f"#/components/schemas/{name}"}


def _or_null(schema: JSON) -> JSON:
    return {"anyOf": [schema, {"type": "null"}]}


def _list(items: JSON) -> JSON:
    return {"type": "array", "items": items}


def _page(items: JSON) -> JSON:
    return _object({"results": _list(items), "next": _or_null(TEXT)})


def _content(schema: JSON, media_type: str = "application/json") -> JSON:
    return {"content": {media_type: {"schema": schema}}}


def _query(**schemas: JSON) -> list[JSON]:
    return [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]


def _path(name: str) -> JSON:
    return {"name": name, "in": "path", "required": True, "schema": TEXT}


def _operation(name: str, summary: str, replies: dict[int, JSON | None], *parameters: JSON, **more: Any) -> JSON:
    responses = {
        str(status): {"description": "Done" if status < 300 else "Not done"} | (_content(schema) if schema else {})
        for status, schema in replies.items()
    }
    responses["default"] = {"description": "Refused or failed: see `error`"} | _content(_ref("Answer"))
    return {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses, **more}


def _body(schema: JSON) -> JSON:
    return {"requestBody": {"required": True} | _content(schema)}


def _form(required: JSON, *optional: str) -> JSON:
    fields = _object(
        required, **dict.fromkeys(("client_id", "client_secret", "user", "subject_token", *optional), TEXT)
    )
    body = {"required": True} | _content(fields, "application/x-www-form-urlencoded")
    return {"requestBody": body, "security": [{"client": []}, {}]}


@cache
def document() -> JSON:
    answer, tool, call_id = _ref("Answer"), _ref("Tool"), _path("id")
    count, dialect = {"type": "number", "minimum": 0}, {"enum": DIALECTS}
    oauth: dict[int, JSON | None] = {status: {"anyOf": [_ref("OAuthError"), answer]} for status in (400, 401, 429, 503)}
    token = _object({"access_token": TEXT, "token_type": TEXT, "expires_in": {"type": "integer"}, "session_id": TEXT})
    facts = _object({"id": TEXT, "tool": TEXT, "at": TEXT, "facts": {}})
    routes = {
        "post /v1/token": _operation(
            "openSession",
            "Open a session",
            {200: token, **oauth},
            **_form(
                {"grant_type": {"enum": ["client_credentials", EXCHANGE]}}, "tenant", "scene", "scope", "session_id"
            ),
        ),
        "get /v1/tools": _operation(
            "listTools",
            "List or search the tools that this session may call",
            {200: _page(tool), 304: None},
            *_query(q=TEXT, domain=TEXT, team=TEXT, environment=TEXT, dialect=dialect, limit=count, cursor=count),
        ),
        "get /v1/tools/{tool}": _operation(
            "getTool", "Describe a tool", {200: tool, 304: None}, _path("tool"), *_query(dialect=dialect)
        ),
        "post /v1/calls": _operation("call", "Call a tool", {200: answer, 202: answer}, **_body(_ref("CallRequest"))),
        "get /v1/calls": _operation(
            "listCalls",
            "List the caller's own calls",
            {200: _page(answer)},
            *_query(status={"enum": list(Status)}, idempotency_key=TEXT, cursor=TEXT | {"format": "uuid"}),
        ),
        "get /v1/calls/{id}": _operation(
            "getCall", "Wait up to 60 s for a call to end", {200: answer}, call_id, *_query(wait=count)
        ),
        "post /v1/calls/{id}/cancel": _operation(
            "cancelCall", "Withdraw a call that has not started", {200: answer}, call_id
        ),
        "post /v1/calls/{id}/confirm": _operation(
            "confirmCall",
            "Confirm a call for its user",
            {200: _object({"id": TEXT, "tool": TEXT, "status": TEXT, "params": ANY_OBJECT}), **oauth},
            call_id,
            **_form({"decision": {"enum": ["show", "confirm", "decline"]}}),
        ),
        "get /v1/facts": _operation(
            "listFacts",
            "Fetch the facts of this session's calls again",
            {200: _page(facts)},
            *_query(cursor=TEXT | {"format": "uuid"}),
        ),
        "post /v1/access-requests": _operation(
            "requestAccess", "Ask staff for a tool", {202: ANY_OBJECT}, **_body(_object({"tool": TEXT, "reason": TEXT}))
        ),
    }
    paths: JSON = {}
    for route, operation in routes.items():
        method, path = route.split()
        paths.setdefault(path, {})[method] = operation
    schemes = {"session": {"type": "http", "scheme": "bearer"}, "client": {"type": "http", "scheme": "basic"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Agent-Reach", "version": version("django-agent-reach")},
        "security": [{"session": []}],
        "paths": paths,
        "components": {"securitySchemes": schemes, "schemas": _schemas()},
    }


def _schemas() -> JSON:
    detail = _object(dict.fromkeys(("param", "problem", "expected"), TEXT))
    error = {"code": {"enum": list(HTTP_STATUS)}, "message": TEXT, "retryable": {"type": "boolean"}}
    answer = dict.fromkeys(("id", "tool", "trace_id"), _or_null(TEXT)) | {
        "status": {"enum": list(Status)},
        "notices": _list(TEXT),
        "result": {},
        "error": _or_null(_object(error | {"details": _list(detail)}, upstream={}, challenge=TEXT, comment=TEXT)),
        "approval": _or_null(_object({"url": TEXT, "expires_at": TEXT})),
    }
    tool = {"name": TEXT, "description": TEXT, "input_schema": ANY_OBJECT}
    ours = tool | {"risk": {"enum": list(Risk)}, "schema_version": {"type": "integer"}, "output_schema": {}}
    return msgspec.json.schema_components([CallRequest], ref_template="#/components/schemas/{name}")[1] | {
        "Answer": _object(answer),
        "Tool": {"anyOf": [_object(ours), _object(tool), _object({"type": TEXT, "function": ANY_OBJECT})]},
        "OAuthError": _object({"error": TEXT, "error_description": TEXT}),
    }


class Document(Door):
    async def get(self, request: Request) -> Response:
        return respond(document())


class Page(Door):
    async def get(self, request: Request, asset: str = "") -> Response:
        if asset in ("swagger-ui.css", "swagger-ui-bundle.js"):
            folder = files("drf_spectacular_sidecar") / "static/drf_spectacular_sidecar/swagger-ui-dist"
            body = (folder / asset).read_bytes()
        elif asset in ("", "start.js"):
            body = START if asset else PAGE
        else:
            raise Refusal("not_found", "There is no such file.")
        kind = {"": "html", "css": "css", "js": "javascript"}[asset.rpartition(".")[2]]
        return Response(body, 200, {"content-type": f"text/{kind}; charset=utf-8", "content-security-policy": POLICY})
