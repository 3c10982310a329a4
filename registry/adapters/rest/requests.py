"""Turns a tool's operation and final parameters into a request. Checking and sending use this same code.

An operation is `{method, path, query, accept, parameters, supplied, body}`. `parameters` maps each argument to
`{in, name, style, explode}`, and `supplied` lists the query's and cookies' names that no argument may set.
"""

import re
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON, Problem
from registry.adapters.http.messages import CONTROL, Outgoing
from registry.adapters.rest import bodies, styles
from registry.adapters.rest.styles import Unsendable

VARIABLE = re.compile(r"\{([^{}]+)\}")
# Some proxies decode an escaped slash and then resolve the dots around it.
_CLIMBS = re.compile(r"^\.?$|(^|%2F|%5C)\.\.($|%2F|%5C|%3B)")


def build(operation: JSON, params: JSON) -> tuple[Outgoing, list[Problem]]:
    """The request, which may be sent only if there are no problems."""
    request = Outgoing(operation["method"], query=list(operation["query"]), headers={"Accept": operation["accept"]})
    segments: dict[str, str] = {}
    problems = []
    for argument, value in params.items():
        try:
            if rule := operation["parameters"].get(argument):
                _place(rule, value, operation, request, segments)
            elif argument == "body" and operation["body"]:
                request.headers["Content-Type"], request.body = bodies.encode(operation["body"], value)
            else:
                raise Unsendable("The tool has no such parameter.", "only the tool's parameters")
        except Unsendable as exc:
            problems.append(Problem(f"{argument}.{exc.field}" if exc.field else argument, exc.problem, exc.expected))
    if not problems:
        try:
            request.path = VARIABLE.sub(lambda found: segments[found[1]], operation["path"])
        except KeyError as exc:
            problems.append(Problem(exc.args[0], "It is missing.", "a value for the path"))
    return request, problems


def sent_as(operation: JSON, steps: list[str]) -> tuple[str, list[str]]:
    """See `Adapter.sent_as`. The fields of a body, and of an object that is exploded, stand by their own names."""
    argument, *below = steps
    rule = operation["parameters"].get(argument)
    if rule is None:
        field = (operation["body"] or {}).get("fields", {}).get(below[0], {}) if below else {}
        return "body", below[1:] if len(below) > 1 and _spreads(field) else below
    if below and _spreads(rule) and rule["in"] != "header":
        return rule["in"], below
    name = re.sub(r"(?i)^x-", "", rule["name"]) if rule["in"] == "header" else rule["name"]
    return rule["in"], [name, *below]


def _spreads(rule: JSON) -> bool:
    return bool(rule.get("explode")) and rule.get("style") != "deepObject" and not rule.get("json")


def _place(rule: JSON, value: Any, operation: JSON, request: Outgoing, segments: dict[str, str]) -> None:
    location, name = rule["in"], rule["name"]
    if rule.get("json"):
        value = exactjson.dumps(value).decode()
    if location == "path":
        segments[name] = styles.segment(name, value, rule["style"], rule["explode"])
        if value in (None, "", ".", "..", [], {}) or _CLIMBS.search(segments[name]):
            raise Unsendable("It would change the path that is called.", "a value that is not empty, '.' or '..'")
    elif value is None:
        return  # A URL or a header has no way to say null.
    elif location == "header":
        request.headers[name] = styles.joined(value, rule["style"], str, explode=rule["explode"])
        if CONTROL.search(request.headers[name]):
            raise Unsendable("It holds a line break or another control character.", "text on one line")
    elif location == "querystring" and isinstance(value, str):
        request.query.append(styles.escape(value))
    else:
        styles.check_spread(value, rule, lambda: _others(rule, operation))
        found = styles.pairs(name, value, rule, styles.escape_unreserved if rule.get("reserved") else styles.escape)
        if location != "cookie":
            request.query += [f"{key}={item}" for key, item in found]
        elif isinstance(value, list):
            request.cookies[styles.escape(name)] = ",".join(item for _, item in found)
        else:
            request.cookies.update(found)


def _others(rule: JSON, operation: JSON) -> set[str]:
    rules = operation["parameters"].values()
    return {other["name"] for other in rules if other is not rule and other["in"] == rule["in"]} | {
        *operation["supplied"]
    }
