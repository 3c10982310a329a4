"""Reads the YAML that staff type, in `reach.yaml` and the admin. It refuses what a YAML parser drops in silence."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from registry.adapters import documents
from registry.adapters.base import BadConfig, Limits

CONDITIONS = ("when", "approve_when")
# Of two merged mappings with one of these keys, YAML keeps the first and so drops a limit.
_LIMITS = (*CONDITIONS, "bind", "require", "budget", "hide", "scenes", "expires", "tags", "returns", "mask")

HOW_TO_QUOTE = """Put the whole value in single quotes, as in when: '!has(params.body.force) && params.id != "#1"'"""
_CONDITION_KEY = re.compile(r"\b(approve_)?when:")
_CLOSED_STRING = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'""")
_FURTHER_CLAUSE = re.compile(r"(&&|\|\|).*\b(params|session|result)\b")
# `yaml_rs` reports no tags or comments, so libyaml looks for them. It reads YAML 1.1, which differs in these.
_ANCHOR_NAME = re.compile(r"(?<![^\s\[{,])([&*])([^\s,\[\]{}'\"\\]*[^\s,\[\]{}'\"\\:])")
_ONLY_IN_1_2 = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def parse(data: bytes, name: str, limits: Limits) -> Any:
    """The file's value. Raises `BadConfig`, which names the place and the cause and quotes no value."""
    lines = re.split(r"\r\n|\r|\n", data.decode("utf-8-sig", errors="replace"))
    try:
        value = documents.parse(data, name, limits, never_merged=_LIMITS)
    except BadConfig as error:
        number = re.search(r"at line (\d+)", str(error))
        if number and "duplicate" not in str(error):
            raise BadConfig(f"{error}{_advice(lines, int(number[1]))}") from None
        raise
    if name.lower().endswith(".json"):
        return value
    try:
        for path, event in _nodes("\n".join(map(_as_yaml_1_1, lines))):
            if problem := _dropped(path, event, lines):
                place = ".".join(path) or name
                raise BadConfig(f"{place}: {problem} (line {event.start_mark.line + 1}). {HOW_TO_QUOTE}")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadConfig(f"{name}: line {line} can be read in two ways: {error.problem}. {HOW_TO_QUOTE}") from None
    return value


def _advice(lines: list[str], number: int) -> str:
    if any("${" in line for line in lines[number - 1 : number]):
        return '. Between braces or brackets, put a variable in quotes: "${NAME}"'
    if any(_CONDITION_KEY.search(line) for line in lines[number - 1 : number]):
        return f". In a condition, YAML takes `!`, `: ` and a leading quote for its own. {HOW_TO_QUOTE}"
    return ""


def _as_yaml_1_1(line: str) -> str:
    """The line with the same structure and columns, in characters that libyaml reads as YAML 1.2 does."""
    if not line.strip(" \t"):
        return ""
    line = _ANCHOR_NAME.sub(lambda found: found[1] + "a" * len(found[2]), line)
    return _ONLY_IN_1_2.sub("x", line)


@dataclass
class _Collection:
    is_mapping: bool
    nodes: int = 0  # Seen so far. In a mapping, keys and values take turns.
    step: str = ""  # The key or the index of the latest.


def _nodes(text: str) -> Iterator[tuple[list[str], Any]]:
    """The event that begins each key and value, with its path."""
    parents: list[_Collection] = []
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            parents.pop()
        if not isinstance(event, yaml.NodeEvent):
            continue
        if parents:
            parent = parents[-1]
            if not parent.is_mapping:
                parent.step = str(parent.nodes)
            elif parent.nodes % 2 == 0:
                parent.step = getattr(event, "value", "")
            parent.nodes += 1
        yield [parent.step for parent in parents], event
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(_Collection(isinstance(event, yaml.MappingStartEvent)))


def _dropped(path: list[str], event: Any, lines: list[str]) -> str:
    """What YAML would leave out of this value, if anything."""
    if getattr(event, "tag", None):
        return "`!` begins a YAML tag, which would be dropped"
    is_unquoted = isinstance(event, yaml.ScalarEvent) and not event.style
    if not (is_unquoted and path and path[-1] in CONDITIONS):
        return ""
    rest = "".join(lines[event.end_mark.line : event.end_mark.line + 1])[event.end_mark.column :].lstrip()
    if not rest.startswith("#"):
        return ""
    if re.search("['\"]", _CLOSED_STRING.sub("", event.value)):
        return "` #` begins a YAML comment, which cuts this condition short"
    if _FURTHER_CLAUSE.search(rest):
        return "` #` begins a YAML comment, which cuts this condition short. If it is one, give it a line of its own"
    return ""
