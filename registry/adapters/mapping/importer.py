"""Checks a connector's mapping against its tools, and makes it a part of their versions."""

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from registry import paths, spelling
from registry.adapters.base import JSON, BadConfig, Description, ToolSpec
from registry.adapters.mapping import schemas, values
from registry.adapters.mapping.config import ResultField, ToolMapping, text_of
from registry.adapters.schemas import references
from registry.resolver import Fit, Resolver

KEY = "$mapping"
_CREDENTIAL = re.compile(r"(password|passwd|secret|token|(api|access)[_-]?key)$", re.IGNORECASE)
_UNFOLLOWED = ("const", "enum", "patternProperties", "propertyNames")


def describe(description: Description, mapping: Mapping[str, ToolMapping], *, filters: bool) -> Description:
    """With `filters`, parameters can name result fields, as a filter names a column. Raises `BadConfig`."""
    tools, warnings = {tool.name: tool for tool in description.tools}, list(description.warnings)
    plans: dict[str, JSON] = {}
    for name in sorted(mapping):
        if name not in tools:
            raise BadConfig(f"mapping.{name}: the connector has no such tool.{_nearest(name, tools)}")
        plans[name] = _plan(tools[name], mapping[name], filters, warnings)
    if filters:
        # A column that one tool renames can be filtered by in another, and one grant's `hide` covers both.
        rules = [each for plan in plans.values() for side in ("params", "result") for each in values.walk(plan[side])]
        renames = sorted({(path[-1], rule["name"]) for path, rule in rules if "name" in rule})
        for name, tool in tools.items():
            known = paths.all_names([tool.input_schema, tool.output_schema])
            aliases = [[old, new] for old, new in renames if old in known]
            if aliases or name in plans:
                blank: JSON = {"params": {}, "result": {}, "error": None}
                plans[name] = plans.get(name, blank) | {"aliases": aliases, "schema": tool.input_schema}
    mapped = [_mapped(tool, plans[tool.name]) if tool.name in plans else tool for tool in description.tools]
    return replace(description, tools=mapped, warnings=warnings)


def _nearest(name: str, known: Any) -> str:
    return "".join(f" Did you mean '{each}'?" for each in get_close_matches(name, sorted(known), n=1, cutoff=0))


def _plan(tool: ToolSpec, given: ToolMapping, filters: bool, warnings: list[str]) -> JSON:
    place, gives = f"mapping.{tool.name}", tool.output_schema or {}
    if "kind" in tool.traits:
        raise BadConfig(f"{place}: the gateway runs this tool itself, so it has no mapping. Change its declaration.")
    if given.params and any(not each.startswith("#/$defs/") for each in references(tool.input_schema)):
        raise BadConfig(f"{place}.params: the tool's schema has a reference outside `$defs`, so it cannot be mapped.")
    params = _rules(tool.input_schema, given.params, f"{place}.params", warnings)
    result = _rules(gives, given.result, f"{place}.result", warnings)
    for path, rule in values.walk(params):
        _check_parameter(tool.input_schema, path, rule, f"{place}.params.{'.'.join(path)}")
    for path, rule in values.walk(result) if filters else ():
        parts = paths.schemas(gives, path) or ()
        if "name" in rule and len(path) == 1 and any("properties" in part or "items" in part for part in parts):
            raise BadConfig(
                f"{place}.result.{path[0]}: it cannot be renamed, since a `hide` through the new name would not "
                "reach the filters of the connector's other tools. Rename the fields inside it."
            )
    error = None
    if found := given.error:
        steps = _steps({} if found.undeclared else gives, found.field, f"{place}.error.field", [])
        error = {"field": steps, "when": [*map(text_of, found.when)], "unless": [*map(text_of, found.unless)]}
    return {"params": params, "result": result, "error": error}


def _steps(schema: JSON, path: str, place: str, warnings: list[str]) -> list[str]:
    """A name may hold dots itself, so the schema decides where a path divides."""
    resolver = Resolver(schema)
    steps = resolver.steps(path)
    found = resolver.field(path)
    # A mapping is how staff tame a name such as `Amount (EUR)`, so only the signs of a list or a pattern are refused.
    if found.fit != Fit.DECLARED and (re.search(r"[*,\[\]]", path) or not all(steps)):
        found = resolver.path(path)
    if found.syntax:
        raise BadConfig(f"{place}: this names no field: {found.syntax}.{spelling.suggestion(found.nearest)}")
    if found.refused:
        at = next(at for at in range(len(steps)) if not paths.schemas(schema, steps[: at + 1]))
        meant = spelling.suggestion(found.nearest) or _nearest(steps[at], paths.names_at(schema, steps[:at]))
        raise BadConfig(f"{place}: the tool has no field '{steps[at]}' there.{meant}")
    if found.fit == Fit.UNJUDGED:
        warnings.append(f"{place}: the tool's schema does not say whether this field exists.")
    return steps


def _rules(schema: JSON, given: Mapping[str, ResultField], place: str, warnings: list[str]) -> JSON:
    rules: JSON = {}
    for path in sorted(given):
        *above, last = _steps(schema, path, f"{place}.{path}", warnings)
        level = rules
        for step in above:
            level = level.setdefault(step, {}).setdefault("below", {})
        rule = {key: value for key, value in given[path] if value != type(given[path]).model_fields[key].default}
        if "codes" in rule:
            rule["codes"] = dict(sorted(rule["codes"].items()))
        level.setdefault(last, {}).update(rule)
    for steps, level in [((), rules), *((steps, rule.get("below", {})) for steps, rule in values.walk(rules))]:
        names = [level.get(key, {}).get("name", key).casefold() for key in paths.names_at(schema, steps) | set(level)]
        for key, rule in level.items():
            here = ".".join([place, *steps, key])
            if "name" in rule and names.count(rule["name"].casefold()) > 1:
                raise BadConfig(f"{here}: another field there is called '{rule['name']}'.")
            if "below" in rule and rule.keys() & {"codes", "constant"}:
                raise BadConfig(f"{here}: it has `codes` or a `constant`, so nothing inside it can be mapped.")
    return rules


def _check_parameter(root: JSON, path: values.Steps, rule: JSON, place: str) -> None:
    holders = paths.schemas(root, path[:-1]) or ()
    if any("properties" in part and keyword in part for part in holders for keyword in _UNFOLLOWED):
        raise BadConfig(f"{place}: its object is limited by one of {', '.join(_UNFOLLOWED)}, so it cannot be mapped.")
    own = [part["properties"][path[-1]] for part in holders if path[-1] in part.get("properties", {})]
    schema = {"anyOf": own} if own else {}
    if unfit := rule.get("codes", {}).keys() - schemas.fitting(root, schema, rule.get("codes", {})):
        raise BadConfig(f"{place}: the code for '{min(unfit)}' does not fit the parameter's schema.")
    for key in rule.keys() & {"constant", "default"}:
        if isinstance(rule[key], str) and _CREDENTIAL.search(path[-1]):
            raise BadConfig(f"{place}: it looks like a credential, and a mapping cannot hold a secret.")
        try:
            value = values.sent({}, {"": rule})[""]
        except values.Unmappable as exc:
            raise BadConfig(f"{place}: its {key} {exc.problem.problem}. Expected {exc.problem.expected}.") from None
        if not schemas.accepts(root, schema, value):
            raise BadConfig(f"{place}: its {key} does not fit the parameter's schema.")
    if _can_be_made(root, path, rule):
        rule["make"] = True


def _can_be_made(root: JSON, path: values.Steps, rule: JSON) -> bool:
    """Whether the constants and defaults inside an object are all that it needs."""
    parts, below = paths.schemas(root, path) or [], rule.get("below", {})
    filled = {
        key
        for key, each in below.items()
        if each.keys() & {"constant", "default"} or _can_be_made(root, (*path, key), each)
    }
    needed = {name for part in parts for name in part.get("required", ())}
    return bool(filled) and needed <= filled and not schemas.is_array(root, {"anyOf": parts})


def _mapped(tool: ToolSpec, plan: JSON) -> ToolSpec:
    def parameter(path: str) -> str:
        steps = path.split(".")
        shown = values.shown_path(steps, plan["params"])
        # The pipeline fills in only the defaults at the top, so it would not see this one.
        late = len(steps) > 1 and "default" in dict(values.walk(plan["params"])).get(tuple(steps), {})
        if shown is None or late:
            raise BadConfig(
                f"mapping.{tool.name}.params.{path}: the tool's idempotency key or rate is made of it, "
                "so the call must give it."
            )
        return ".".join(shown)

    traits = tool.traits.copy()
    if "key_fields" in traits:
        traits["key_fields"] = [*map(parameter, traits["key_fields"])]
    if "rate_per" in traits:
        traits["rate_per"] = parameter(traits["rate_per"])
    return replace(
        tool,
        input_schema=schemas.mapped(tool.input_schema, plan["params"], takes=True),
        output_schema=tool.output_schema and schemas.mapped(tool.output_schema, plan["result"], takes=False),
        operation={KEY: plan, "operation": tool.operation},
        traits=traits,
    )
