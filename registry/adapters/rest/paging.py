"""Turns a reply's link to its next page into parameters of the same tool. The link itself is never called."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from audit import exactjson
from registry.adapters.base import JSON, NO_NEXT, Invocation, Result
from registry.adapters.http.replies import Reply
from registry.adapters.rest import styles
from registry.adapters.rest.requests import VARIABLE

_LINK = re.compile(r'<([^<>]*)>((?:"[^"]*"|[^,"<])*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;]+))')
# Where OData, Django REST framework, JSON:API, HAL and others put the link in a body.
_IN_BODY = (
    ("@odata.nextLink",),
    ("nextLink",),
    ("next",),
    ("next_page",),
    ("links", "next"),
    ("links", "next", "href"),
    ("_links", "next", "href"),
    ("paging", "next"),
)
_FIRST_STEPS = {path[0] for path in _IN_BODY}


class _NotACall(Exception):
    """The link says something that the tool's parameters cannot."""


def with_next(result: Result, reply: Reply, invocation: Invocation) -> Result:
    """The result with `next` where there is a next page, or with a notice where no call of this tool gives it."""
    link = _in_header(reply.headers.get("link", "")) or _in_body(result.value)
    if not link:
        return result
    try:
        if invocation.writes:  # To go on would be to write again.
            raise _NotACall
        return replace(result, next=_params(link, invocation.operation, invocation.params))
    except (_NotACall, ValueError, ArithmeticError, RecursionError):
        return replace(result, notices=(*result.notices, NO_NEXT))


def _in_header(header: str) -> str:
    for target, attributes in _LINK.findall(header):
        relation = _RELATION.search(attributes)
        if relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(target)
    return ""


def _in_body(body: Any) -> str:
    if not isinstance(body, dict) or body.keys().isdisjoint(_FIRST_STEPS):
        return ""
    for path in _IN_BODY:
        found: Any = body
        for step in path:
            found = found.get(step) if isinstance(found, dict) else None
        if isinstance(found, str) and re.match(r"((https?://|/)[^\s?]*)?\?\S+=", found):
            return found
    return ""


def _params(link: str, operation: JSON, sent: JSON) -> JSON:
    """The link's query replaces the call's. Its host is ignored, as a system behind a proxy often names another."""
    url, rules = urlsplit(link), operation["parameters"]
    params = {name: value for name, value in sent.items() if rules.get(name, {}).get("in") != "query"}
    query = defaultdict(list)
    for name, text in parse_qsl(url.query, keep_blank_values=True, errors="strict"):
        if name not in operation["supplied"]:
            query[name].append(text)
    for argument, rule in rules.items():
        if rule["in"] == "query":
            params |= _take(query, argument, rule, sent)
    if any(text for texts in query.values() for text in texts):
        raise _NotACall
    return params | _in_path(url.path, operation, sent)


def _take(query: dict[str, list[str]], argument: str, rule: JSON, sent: JSON) -> JSON:
    """Remove one parameter from the query, and return it as an argument."""
    name = rule["name"]
    if sent.get(argument) is not None and not rule.get("json"):
        as_sent = defaultdict(list)
        for key, text in styles.pairs(name, sent[argument], rule, styles.escape):
            as_sent[unquote(key)].append(unquote(text))
        if all(query.get(key) == texts for key, texts in as_sent.items()) and not _has_more_keys(query, name, as_sent):
            for key in as_sent:
                del query[key]
            return {argument: sent[argument]}
    if rule["style"] == "deepObject":
        keys = [key for key in query if re.fullmatch(rf"{re.escape(name)}\[[^\[\]]+\]", key)]
        return {argument: {key[len(name) + 1 : -1]: query.pop(key)[-1] for key in keys}} if keys else {}
    texts = query.pop(name, [])
    if not any(texts):
        return {}
    if rule.get("json"):
        return {argument: exactjson.loads(texts[-1])}
    if isinstance(sent.get(argument), list) or len(texts) > 1:
        return {argument: texts if rule["explode"] else styles.split(texts[-1], rule["style"])}
    return {argument: texts[0]}


def _has_more_keys(query: dict[str, list[str]], name: str, known: dict[str, list[str]]) -> bool:
    return any(key.startswith(f"{name}[") and key not in known for key in query)


def _in_path(path: str, operation: JSON, sent: JSON) -> JSON:
    """The path's arguments that the link changes, as in /orders/page/2."""
    template = operation["path"].rstrip("/")
    pieces = VARIABLE.split(template)
    pattern = "([^/]+)".join(map(re.escape, pieces[::2]))
    found = re.search(f"{pattern}/?$", f"/{path}")
    if found is None:
        # A link may be relative, or spell the same list's owner in another way, as GitHub's do.
        if path and path.rstrip("/").rpartition("/")[2] != template.rpartition("/")[2]:
            raise _NotACall
        return {}
    texts = dict(zip(pieces[1::2], found.groups(), strict=True))
    return {
        argument: unquote(texts[rule["name"]])
        for argument, rule in operation["parameters"].items()
        if rule["in"] == "path" and unquote(texts[rule["name"]]) != unquote(_segment(rule, sent[argument]))
    }


def _segment(rule: JSON, value: Any) -> str:
    return styles.segment(rule["name"], value, rule["style"], rule["explode"])
