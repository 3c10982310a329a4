"""What OpenAI, Anthropic and Gemini ask of a tool, from their API references and the errors that their APIs give.

Each check yields what is wrong. The checks share no code with the gateway's normaliser. OpenAI's rules are those
without `strict`, and Gemini's are those for `parametersJsonSchema`, with its rule for names under `parameters`.
"""

import json
import re

import jsonschema_rs

from audit import exactjson
from registry import portable


def offer(schema):
    """What the gateway offers for a tool with this schema."""
    return portable.for_providers(portable.offered(schema, portable.aliases(schema)))


def schemas_in(schema):
    if isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in ("properties", "patternProperties", "dependentSchemas", "$defs"):
                value = list(value.values())
            if keyword not in ("default", "const", "enum", "examples", "required", "dependentRequired"):
                for part in value if isinstance(value, list) else [value]:
                    yield from schemas_in(part)


def _all_three(schema):
    if schema.get("type") != "object" or not isinstance(schema.get("properties"), dict):
        yield "the top is not an object with properties"
    for keyword in schema.keys() & {"allOf", "anyOf", "oneOf", "enum", "not"}:
        yield f"{keyword} at the top"
    for part in schemas_in(schema):
        if "$ref" in part and part["$ref"].removeprefix("#/$defs/") not in schema.get("$defs", {}):
            yield f"{part['$ref']} leads nowhere"
        if "array" in part.get("type", ()) and not isinstance(part.get("items"), dict):
            yield "an array without items"


def openai(name, schema):
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        yield "the tool's name"
    for part in schemas_in(schema):
        try:
            re.compile(part.get("pattern", ""))
        except re.error:
            yield f"{part['pattern']} is not a regex"


def anthropic(name, schema):
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        yield "the tool's name"
    if not jsonschema_rs.meta.is_valid(json.loads(exactjson.dumps(schema))):
        yield "not JSON Schema 2020-12"
    for part in schemas_in(schema):
        for key in part.get("properties", ()):
            if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key):
                yield f"the property key {key}"
        if any(abs(float(part.get(bound, 0))) >= 2**63 for bound in ("minimum", "maximum")):
            yield "a bound is past 64 bits, once JavaScript has read it"


def gemini(name, schema):
    if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.-]{0,63}", name):
        yield "the tool's name"
    for key in schema.get("properties", ()):
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", key):
            yield f"the parameter name {key}"
    for part in schemas_in(schema):
        if "$ref" in part and part.keys() - {"$ref", "description", "default"}:
            yield "keywords beside $ref"
        for key in set(part.get("required", ())).difference(part.get("properties", ())):
            yield f"{key} is required and not defined"


def problems(name, schema):
    found = list(_all_three(schema))
    return found + [
        f"{check.__name__}: {each}" for check in (openai, anthropic, gemini) for each in check(name, schema)
    ]
