"""Carries values and paths between the system's names and the mapped ones. Pure.

Rules are a tree, `{system's name: rule}`. A rule may have `name`, `codes`, `constant`, `default`, `description`, the
rules `below` it, and `make` where an object that the agent left out is made for the sake of those.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from registry import paths
from registry.adapters.base import JSON, Problem
from registry.adapters.mapping.config import text_of

Steps = tuple[str, ...]


class Unmappable(Exception):
    def __init__(self, path: Sequence[str], problem: str, expected: str) -> None:
        self.problem = Problem(".".join(path), problem, expected)


def walk(rules: JSON, above: Steps = ()) -> Iterator[tuple[Steps, JSON]]:
    for key, rule in rules.items():
        yield (*above, key), rule
        yield from walk(rule.get("below", {}), (*above, key))


def sent(value: Any, rules: JSON, path: Steps = ()) -> Any:
    """Parameters as the system takes them. Raises `Unmappable`."""
    if isinstance(value, list):
        return [sent(item, rules, path) for item in value]
    if not isinstance(value, dict):
        if any("constant" in rule for _, rule in walk(rules)):
            raise Unmappable(path, "is not an object", "an object")
        return value
    shown = {rule.get("name", key): key for key, rule in rules.items() if "constant" not in rule}
    taken = {name.casefold() for name in (*rules, *shown)}
    found = {}
    for name, item in value.items():
        if name in shown:
            found[shown[name]] = _sent(item, rules[shown[name]], (*path, name))
        elif name.casefold() in taken:
            # Where a schema is open, the system's own name would get past every rule about the mapped one.
            raise Unmappable((*path, name), "is not a known name", "only the names in the tool's input schema")
        else:
            found[name] = item
    for key, rule in rules.items():
        if "constant" in rule:
            found[key] = rule["constant"]
        elif key not in found and ("default" in rule or rule.get("make")):
            found[key] = _sent(rule.get("default", {}), rule, (*path, rule.get("name", key)))
    return found


def _sent(value: Any, rule: JSON, path: Steps) -> Any:
    if "below" in rule:
        return sent(value, rule["below"], path)
    if "codes" not in rule or value is None:
        return value
    if isinstance(value, list):
        return [_sent(item, rule, path) for item in value]
    if not isinstance(value, str) or value not in rule["codes"]:
        raise Unmappable(path, "is not a known word", f"one of: {', '.join(rule['codes'])}")
    return rule["codes"][value]


def as_given(value: Any, rules: JSON) -> Any:
    """Parameters that the system names, as an agent would give them. It undoes `sent`."""
    return received(_without_constants(value, rules), rules)


def _without_constants(value: Any, rules: JSON) -> Any:
    if isinstance(value, list):
        return [_without_constants(item, rules) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_constants(item, rules.get(key, {}).get("below", {}))
        for key, item in value.items()
        if "constant" not in rules.get(key, {})
    }


def in_system_names(params: JSON, rules: JSON) -> JSON:
    """The parameters whose values the mapping leaves alone, under the system's names."""
    found = {}
    for name, key, below in _plain_fields(params, rules):
        found[key] = in_system_names(params[name], below) if below else params[name]
    return found


def in_mapped_names(changed: JSON, rules: JSON, params: JSON) -> JSON:
    """`params` with the values of `changed`, which was made from `in_system_names`."""
    found = dict(params)
    for name, key, below in _plain_fields(params, rules):
        found[name] = in_mapped_names(changed[key], below, params[name]) if below else changed[key]
    return found


def _plain_fields(params: JSON, rules: JSON) -> Iterator[tuple[str, str, JSON]]:
    """Each field that has no codes: its name, the system's name, and the rules of its own fields."""
    keys = {rule.get("name", key): key for key, rule in rules.items()}
    for name, item in params.items():
        key = keys.get(name, name)
        rule = rules.get(key, {})
        is_old_name = name in rules and name not in keys
        if not is_old_name and "codes" not in rule and ("below" not in rule or isinstance(item, dict)):
            yield name, key, rule.get("below", {})


def received(value: Any, rules: JSON) -> Any:
    """A reply as agents see it. A code that has no word stays as it is."""
    return _reader(rules)(value)


def _reader(rules: JSON) -> Callable[[Any], Any]:
    """Built once for a reply, which may have many rows."""
    # A field that the document did not mention must not pass for one that was renamed.
    taken = {rule["name"] for rule in rules.values() if "name" in rule}
    readers = {
        key: partial(_words, {text_of(code): word for word, code in rule["codes"].items()})
        if "codes" in rule
        else _reader(rule.get("below", {}))
        for key, rule in rules.items()
    }

    def read(value: Any) -> Any:
        if not rules or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [read(item) for item in value]
        found = {}
        for key, item in value.items():
            if key in rules:
                found[rules[key].get("name", key)] = readers[key](item)
            elif key not in taken:
                found[key] = item
        return found

    return read


def _words(words: Mapping[str, str], value: Any) -> Any:
    if isinstance(value, list):
        return [_words(words, item) for item in value]
    return value if value is None or isinstance(value, dict) else words.get(text_of(value), value)


def is_error(value: Any, error: JSON) -> bool:
    """A reply without the field is no error: a write that worked must not be reported as one to try again."""
    found = paths.values(value, error["field"])
    if not (error["when"] or error["unless"]):
        return any(item and _verdict(item).lower() not in ("", "0", "false") for item in found)
    texts = {_verdict(item) for item in found if item is not None}
    if error["when"]:
        return bool(texts.intersection(map(_verdict, error["when"])))
    return bool(texts.difference(map(_verdict, error["unless"]), [""]))


def _verdict(code: Any) -> str:
    """Without padding. YAML reads `0000` as 0, and a system may send "0000" or 0.0."""
    text = re.sub(r"^(-?[0-9]++)\.0+$", r"\1", text_of(code).strip())
    return "0" if text and not text.strip("0") else text


def shown_path(steps: Sequence[str], rules: JSON) -> list[str] | None:
    """A path of the system's in mapped names, or None where it leads to a constant."""
    found = []
    for step in steps:
        rule = rules.get(step, {})
        if "constant" in rule:
            return None
        found.append(rule.get("name", step))
        if rule or not step.isdigit():  # A position in an array has no rules of its own.
            rules = rule.get("below", {})
    return found


def system_path(steps: Sequence[str], rules: JSON) -> list[str]:
    found = []
    for step in steps:
        found.append(next((key for key, rule in rules.items() if rule.get("name") == step), step))
        rules = rules.get(found[-1], {}).get("below", {})
    return found


def hidden_paths(hidden: Collection[str], rules: JSON) -> set[Steps]:
    """The renamed places that a `hide` means by either name, as the system's paths from the top, in lower case."""

    def follow(steps: Sequence[str], rules: JSON, above: Steps, renamed: bool) -> Iterator[Steps]:
        if renamed:
            yield (*above, *steps)
        for key, rule in rules.items() if steps else ():
            for name in {key.casefold(), rule.get("name", key).casefold()}:
                if steps[: len(words := name.split("."))] == words:
                    below = (*above, key.casefold())
                    yield from follow(steps[len(words) :], rule.get("below", {}), below, renamed or "name" in rule)

    starts = [((), rules), *((path, rule["below"]) for path, rule in walk(rules) if "below" in rule)]
    return {
        found
        for path in hidden
        for above, below in starts
        for found in follow(path.casefold().split("."), below, tuple(map(str.casefold, above)), False)
    }


def relabelled(value: Any, names: Mapping[str, str]) -> Any:
    """With these keys renamed, at any depth."""
    if isinstance(value, list) and names:
        return [relabelled(item, names) for item in value]
    if not isinstance(value, dict) or not names:
        return value
    return {names.get(key, key): relabelled(item, names) for key, item in value.items()}
