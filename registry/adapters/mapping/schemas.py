"""A tool's JSON Schema as it reads under a mapping. Pure."""

from typing import Any

from audit.kinds import SECRET
from audit.names import kind_of_name
from registry import paths
from registry.adapters.base import JSON
from registry.adapters.schemas import compile_schema, standalone

_PREFIX = "#/$defs/"
_SAMPLES = ("default", "examples", "example")  # They would show the system's names.


def mapped(root: JSON, rules: JSON, *, takes: bool) -> JSON:
    """`takes` says that it is an input schema."""
    if not rules:
        return root
    found: JSON = _Rewriter(root, takes).object(root, rules, frozenset())
    shared = found.pop("$defs", {})
    return standalone(found, shared)


def accepts(root: JSON, part: Any, value: Any) -> bool:
    return compile_schema({"allOf": [part], "$defs": root.get("$defs", {})}).is_valid(value)


def is_array(root: JSON, part: Any) -> bool:
    return any("items" in each or "array" in str(each.get("type")) for each in paths.alternatives(root, part))


def fitting(root: JSON, part: Any, codes: JSON) -> list[str]:
    """The words whose codes the schema allows, alone or as an array's items."""
    items = [each["items"] for each in paths.alternatives(root, part) if "items" in each]
    holder = {"anyOf": items} if items else True if is_array(root, part) else part
    return [word for word, code in codes.items() if accepts(root, holder, code)]


class _Rewriter:
    def __init__(self, root: JSON, takes: bool) -> None:
        self.root, self.takes = root, takes

    def object(self, part: Any, rules: JSON, seen: frozenset[str]) -> Any:
        if not isinstance(part, dict):
            return part
        part = {key: value for key, value in part.items() if key not in _SAMPLES}
        # A shared definition may be used elsewhere too, so a copy of it takes the reference's place.
        target, shared = part.get("$ref", "").removeprefix(_PREFIX), self.root.get("$defs", {})
        if target in shared and target not in seen:
            del part["$ref"]
            copy = self.object(shared[target], rules, seen | {target})
            if isinstance(copy, dict) and part.keys() <= {"description", "title"}:
                return copy | part
            rest = self.object(part, rules, seen)
            return rest | {"allOf": [copy, *rest.get("allOf", ())]}
        for keyword in part.keys() & {"allOf", "anyOf", "oneOf", "prefixItems"}:
            part[keyword] = [self.object(branch, rules, seen) for branch in part[keyword]]
        for keyword in part.keys() & {"items", "contains", "not", "if", "then", "else"}:
            part[keyword] = self.object(part[keyword], rules, seen)

        def name(key: str) -> str:
            return str(rules.get(key, {}).get("name", key))

        def needed(keys: list[str]) -> list[str]:
            return [name(key) for key in keys if not rules.get(key, {}).keys() & {"constant", "default"}]

        if "properties" in part:
            part["properties"] = {
                name(key): self.field(key, each, rules[key]) if key in rules else each
                for key, each in part["properties"].items()
                if "constant" not in rules.get(key, {})
            }
            # Said this way, a condition that still has an old name is known to name nothing, and its grant stops.
            if self.takes and part.get("additionalProperties"):
                part.setdefault("unevaluatedProperties", part.pop("additionalProperties"))
        if "required" in part:
            part["required"] = needed(part["required"])
        if "dependentRequired" in part:
            part["dependentRequired"] = {name(key): needed(keys) for key, keys in part["dependentRequired"].items()}
        if "dependentSchemas" in part:
            each = part["dependentSchemas"].items()
            part["dependentSchemas"] = {name(key): self.object(below, rules, seen) for key, below in each}
        return part

    def field(self, name: str, part: Any, rule: JSON) -> Any:
        if part is False:
            return part
        part = {} if part is True else part
        if "codes" in rule:
            part = self.words(part, rule["codes"])
        elif "below" in rule:
            part = self.object(part, rule["below"], frozenset())
        if "name" in rule and kind_of_name(name) == SECRET != kind_of_name(rule["name"]):
            # Masking knew it by its name alone.
            part = part | {"allOf": [*part.get("allOf", ()), {"format": "password"}]}
        return part | {key: rule[key] for key in ("description", "default") if key in rule}

    def words(self, part: JSON, codes: JSON) -> JSON:
        found: JSON = {"examples": list(codes)}  # A reply may hold a code that has no word.
        if self.takes:
            found = {"type": "string", "enum": fitting(self.root, part, codes)}
        if is_array(self.root, part):
            sizes: JSON = {key: part[key] for key in ("minItems", "maxItems", "uniqueItems") if key in part}
            found = {"type": "array", "items": found, **sizes}
        if self.takes and part and accepts(self.root, part, None):
            found = {"anyOf": [found, {"type": "null"}]}
        if usual := [word for word, code in codes.items() if code == part.get("default")]:
            found["default"] = usual[0]
        return found | {key: part[key] for key in ("description", "title") if key in part}
