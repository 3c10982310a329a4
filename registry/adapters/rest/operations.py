"""Makes a tool of one OpenAPI operation."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from registry import spelling
from registry.adapters import names
from registry.adapters.base import JSON, BadConfig, Risk, ToolSpec
from registry.adapters.http import headers
from registry.adapters.http.messages import CONTROL, HEADER_NAME, fold, is_reserved
from registry.adapters.rest import swagger
from registry.adapters.rest.bodies import FORM, MULTIPART
from registry.adapters.rest.references import Files, Node
from registry.adapters.rest.requests import VARIABLE
from registry.adapters.rest.translate import Translator, is_binary
from registry.adapters.schemas import closed_object, compile_schema, described

_RISKS = {"GET": Risk.READ, "HEAD": Risk.READ, "DELETE": Risk.HIGH}
RISK_KEY = "x-reach-risk"
_LABELS = ("domain", "team", "constraints", "side_effects")
_DEFAULT_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form", "querystring": "form"}
_JSON = r"[^;]*[/+]json\s*(;|$)"
# Of the media types that an operation takes, the first to match is used.
_KINDS = (
    (r"application/json\s*(;|$)", "json"),
    (r"application/merge-patch\+json", "json"),
    (_JSON, "json"),
    (FORM, "form"),
    (MULTIPART, "multipart"),
    (r"(\*|application)/\*", "json"),
    (r"text/|.*(xml|yaml|json|graphql|sql)", "text"),
    ("", "binary"),
)
_ANY_BRANCH = ("allOf", "anyOf", "oneOf")
_IN_URL = "/%:@!$&'()*+,;="


class Operations:
    def __init__(self, files: Files, supplied: set[tuple[str, str]], warnings: list[str]) -> None:
        """`supplied` holds the locations and names that the connector fills itself."""
        self._files, self._root, self._warnings = files, files.root.value, warnings
        self._inputs = Translator(files, omit="readOnly", warnings=warnings)
        self._outputs = Translator(files, omit="writeOnly", warnings=warnings)
        schemes = self._root.get("securityDefinitions") or (self._root.get("components") or {}).get("securitySchemes")
        found = [files.follow(scheme, files.root.file).value for scheme in (schemes or {}).values()]
        keys = {(key.get("in"), str(key.get("name"))) for key in found if key.get("type") == "apiKey"}
        self._supplied = {_identity(*place) for place in supplied | keys}

    def tool(self, name: str, method: str, path: str, item: Node, node: Node) -> ToolSpec:
        source = node.value
        template, query = _split(path)
        parameters = self._parameters(item, node, VARIABLE.findall(template))
        body = self._files.follow(source["requestBody"], node.file) if source.get("requestBody") else None
        if "swagger" in self._root:
            parameters, body = swagger.upgrade(parameters, source.get("consumes", self._root.get("consumes")) or [])
        constant = [unquote(pair.partition("=")[0]) for pair in query]
        parameters = [each for each in parameters if each.value["in"] != "query" or each.value["name"] not in constant]
        accept, output = self._reply(name, node)
        operation: JSON = {"method": method, "path": template, "query": query, "accept": accept, "body": None}
        operation["supplied"] = sorted({*constant, *(key for location, key in self._supplied if location != "header")})
        if declared := self._reply_headers(node):
            operation["reply_headers"] = declared
        operation["parameters"], properties, required = {}, {}, []
        arguments = names.argument_names([(each.value["in"], each.value["name"]) for each in parameters])
        for argument, parameter in zip(arguments, parameters, strict=True):
            operation["parameters"][argument], properties[argument] = self._parameter(parameter)
            if parameter.value.get("required") is True or parameter.value["in"] == "path":
                required.append(argument)
        if body and body.value.get("content"):
            operation["body"], properties["body"] = self._body(body)
            if body.value.get("required") is True:
                required.append("body")
        schema = self._inputs.standalone(closed_object(properties, required))
        compile_schema(schema)
        texts = dict.fromkeys(str(source.get(key) or "").strip() for key in ("summary", "description"))
        description = "\n\n".join(filter(None, texts)) or f"{method} {path}"
        labelled = {**self._root, **item.value, **source}
        return ToolSpec(
            name=name,
            description=f"Deprecated. {description}" if source.get("deprecated") else description,
            risk=_risk(method, [self._root, item.value, source]),
            input_schema=schema,
            operation=operation,
            output_schema=output,
            method=method,
            path=path,
            tags=tuple(map(str, source.get("tags") or ())),
            labels={
                key: str(text)[:1000] for key in _LABELS if (text := labelled.get(f"x-reach-{key.replace('_', '-')}"))
            },
        )

    def _parameters(self, item: Node, operation: Node, variables: list[str]) -> list[Node]:
        """The path item's and the operation's, merged, without those that the gateway supplies."""
        merged: dict[tuple[str, str], Node] = {}
        for owner in (item, operation):
            for each in owner.value.get("parameters") or ():
                parameter, file = self._files.follow(each, owner.file)
                if "name" not in parameter or "in" not in parameter:
                    raise BadConfig("A parameter lacks `name` or `in`.")
                name = str(parameter["name"])
                if parameter["in"] != "path" or name in variables:
                    merged[_identity(parameter["in"], name)] = Node(parameter | {"name": name}, file)
        for name in variables:
            merged.setdefault(("path", name), Node({"name": name, "in": "path", "schema": {"type": "string"}}, ""))
        return [node for place, node in merged.items() if not self._is_ours(place, node.value)]

    def _is_ours(self, place: tuple[str, str], parameter: JSON) -> bool:
        location, name = place
        if place in self._supplied or (location == "header" and is_reserved(name)):
            return True
        # Some documents repeat their bearer token as an ordinary parameter.
        says_so = re.match(r"(?i)auth(entication|orization)? token", str(parameter.get("description")))
        return location != "path" and name in ("token", "access_token") and bool(says_so)

    def _parameter(self, node: Node) -> tuple[JSON, JSON]:
        parameter, location = node.value, node.value["in"]
        if location not in _DEFAULT_STYLES:
            raise BadConfig(f"The parameter {parameter['name']} has the unknown location {location}.")
        if location == "header" and not HEADER_NAME.fullmatch(parameter["name"]):
            raise BadConfig(f"{parameter['name']!r} cannot be the name of a header.")
        rule = {"in": location, "name": parameter["name"]} | _style(parameter, _DEFAULT_STYLES[location])
        source = parameter.get("schema", {})
        if parameter.get("content"):
            media, content = next(iter(parameter["content"].items()))
            source, rule["json"] = (content or {}).get("schema", {}), bool(re.match(_JSON, media))
        if parameter.get("allowReserved") and location == "query":
            rule["reserved"] = True
        return rule, described(self._inputs.schema(Node(source, node.file)), parameter.get("description"))

    def _body(self, body: Node) -> tuple[JSON, JSON]:
        content = body.value["content"]
        media, kind = next((m, kind) for pattern, kind in _KINDS for m in content if re.match(pattern, m, re.I))
        declared, file = self._files.follow(content[media] or {}, body.file)
        source = Node(declared.get("schema", {}), file)
        schema = self._inputs.schema(source)
        if kind == "json" and "json" not in media and self._holds_bytes(source):
            kind = "binary"
        if kind == "binary" and schema.get("type") == "string" and not self._holds_bytes(source):
            kind = "text" if "contentMediaType" not in schema else kind
        if "*" in media:
            media = {"json": "application/json", "text": "text/plain"}.get(kind, "application/octet-stream")
        rule: JSON = {"media": _media_type(media), "kind": kind}
        if kind == "binary":
            schema = {"type": "string", "contentEncoding": "base64", "contentMediaType": media}
        elif kind == "text" and schema.get("type") not in ("string", "integer", "number", "boolean"):
            schema = {"type": "string", "contentMediaType": media}
        elif kind in ("form", "multipart"):
            rule["fields"] = self._fields(source, declared.get("encoding") or {})
        return rule, described(schema, body.value.get("description"))

    def _fields(self, form: Node, encodings: JSON) -> JSON:
        rules: JSON = {name: {} for name in encodings}
        for name, field in self._inputs.fields(*form, _ANY_BRANCH):
            rules.setdefault(name, {}).update({"binary": True} if self._holds_bytes(field) else {})
        for name, encoding in encodings.items():
            media = encoding.get("contentType", "").split(",")[0].strip()
            if encoding.keys() & {"style", "explode", "allowReserved"}:
                rules[name] |= _style(encoding, "form")
            elif media and "*" not in media:
                rules[name]["content_type"] = _media_type(media)
        return rules

    def _holds_bytes(self, node: Node) -> bool:
        parts = list(self._inputs.parts(*node, _ANY_BRANCH))
        parts += [item for part, file in parts for item in self._inputs.parts(part.get("items"), file, _ANY_BRANCH)]
        return any(
            is_binary(part)
            or ("contentEncoding" not in part and not re.match(r"text/|.*json|$", part.get("contentMediaType", "")))
            for part, _ in parts
        )

    def _reply(self, name: str, operation: Node) -> tuple[str, JSON | None]:
        """The Accept header and the result's schema. A fault in the latter does not cost the tool."""
        accept = "application/json, */*;q=0.5"
        responses = operation.value.get("responses") or {}
        try:
            for status in sorted(status for status in responses if status.startswith("2")):
                response, file = self._files.follow(responses[status] or {}, operation.file)
                content = response.get("content") or {}
                if "schema" in response:
                    produces = operation.value.get("produces", self._root.get("produces")) or ["application/json"]
                    content = dict.fromkeys(produces, response)
                for media in sorted(content, key=lambda media: media != "application/json"):
                    if re.match(_JSON, media) or media == "*/*":
                        accept = accept if "*" in media or media == "application/json" else _media_type(media)
                        declared, file = self._files.follow(content[media] or {}, file)
                        schema = self._outputs.standalone(self._outputs.schema(Node(declared.get("schema"), file)))
                        return accept, schema or None
                if content:
                    return ", ".join(map(_media_type, content)), None
        except BadConfig as exc:
            self._warnings.append(f"{name} has no output schema. {exc}")
        return accept, None

    def _reply_headers(self, operation: Node) -> list[str]:
        """The headers that a success declares, besides those that agents get from any system."""
        found: set[str] = set()
        for status, response in (operation.value.get("responses") or {}).items():
            if status.startswith("2"):
                with suppress(BadConfig):  # `_reply` warns of it.
                    found.update(self._files.follow(response or {}, operation.file).value.get("headers") or ())
        lowered = {name.lower() for name in found}
        return sorted(name for name in lowered if headers.may_pass(name) and not headers.is_meaningful(name))


def _identity(location: Any, name: str) -> tuple[str, str]:
    return str(location), fold(name) if location == "header" else name


def _style(source: JSON, default: str) -> JSON:
    style = str(source.get("style", default))
    return {"style": style, "explode": bool(source.get("explode", style in ("form", "cookie")))}


def _media_type(media: str) -> str:
    if CONTROL.search(media):
        raise BadConfig(f"{media!r} is not a media type.")
    return media


def _split(path: str) -> tuple[str, list[str]]:
    """The percent-encoded template, and any constant query that the author wrote into the path."""
    path, _, query = path.partition("#")[0].partition("?")
    if not path.startswith("/") or {".", ".."} & set(unquote(path).split("/")):
        raise BadConfig("A path must start with / and have no . or .. in it.")
    pieces = VARIABLE.split(path)
    template = "".join(f"{{{piece}}}" if index % 2 else quote(piece, _IN_URL) for index, piece in enumerate(pieces))
    return template, [quote(pair, _IN_URL) for pair in query.split("&") if pair and not VARIABLE.search(pair)]


def check_risk(owner: JSON, place: str) -> None:
    """A risk that is misspelt would hold no call, so it stops the whole import."""
    for key, value in owner.items():
        if spelling.is_near_miss(str(key), RISK_KEY):
            raise BadConfig(f"{place}.{key}: unknown key.{spelling.suggestion(RISK_KEY)}")
        if key == RISK_KEY and value not in list(Risk):
            meant = spelling.suggestion(spelling.near_miss(str(value), Risk))
            raise BadConfig(f"{place}.{key}: expected read, write or high.{meant}")


def _risk(method: str, owners: list[JSON]) -> Risk:
    """A document, a path or an operation can raise the risk that the method gives, and never lower it."""
    claimed = [risk for risk in Risk for owner in owners if risk == owner.get(RISK_KEY)]
    return max([_RISKS.get(method, Risk.WRITE), *claimed], key=list(Risk).index)
