"""Reads a JSON or YAML 1.2 file into plain JSON values, with exact decimals and only one reading."""

import math
import re
from collections.abc import Collection
from typing import Any

import yaml_rs

from audit import exactjson
from registry.adapters.base import BadConfig, Limits

# A double gives back any decimal of up to 15 digits. Longer ones are read a second time, as text.
_LONG_DECIMAL = re.compile(r"(?<![^\s\[{,:])(?=[-+]?[\d_.]{17})[-+]?[\d_]*[.eE]")
_MARK = "x"
_ANCHOR = re.compile(r"(?<![^\s\[{,:])([&*])([^\s,\[\]{}]+)")
# The parser recurses once for each block level and has no limit of its own, so this much would crash the process.
_TOO_DEEP = re.compile(r"(?<![^\r\n])(?: |[-?:][ \t]+){500}[ \t]*\S")
_MOST_REPEATS = 200_000
_CONTENT = re.compile(r"(?m)^(?!---|%)[ \t]*[^\s#]")
_DIVIDER = re.compile(r"(?m)^---(?!\S)")
# Web pages and Chinese keyboards give these in place of a space or a colon. To YAML they are letters.
_FALSE_INDENT = re.compile(r"(?m)^ *([\xa0\u3000][^:\n]*):")
_SLIPS = {
    re.compile(r"(?m)^[ -]*[A-Za-z_]+\uff1a"): "has a full-width colon. Use `: `",
    re.compile(r"(?m)^[ -]*\w+:\t"): "has a tab after its colon. Use a space",
    # Last, since in a block of text it is harmless.
    _FALSE_INDENT: "is indented with a no-break or full-width space. Use plain spaces",
}


def parse(data: bytes, name: str, limits: Limits, *, never_merged: Collection[str] = ()) -> Any:
    """The file's value. Raises `BadConfig`, naming the file, the cause and, where known, the line.

    Two mappings that one `<<` merges must not differ in a key of `never_merged`.
    """
    if len(data) > limits.document_bytes:
        raise BadConfig(f"{name} is larger than the limit of {limits.document_bytes:,} bytes.")
    try:
        if name.lower().endswith(".json"):
            return exactjson.parse(data, max_depth=limits.nesting)
        value = _yaml(data.decode("utf-8-sig"), limits, never_merged)
        exactjson.check(value, max_depth=limits.nesting)
    except UnicodeDecodeError:
        raise BadConfig(f"{name}: The text is not UTF-8.") from None
    except ValueError as exc:
        raise BadConfig(f"{name}: {exc}") from None
    return value


def _yaml(text: str, limits: Limits, never_merged: Collection[str]) -> Any:
    if "\x00" in text:
        raise ValueError("The text holds a NUL character.")
    if _TOO_DEEP.search(text):
        raise ValueError(f"It is nested more than {limits.nesting} levels deep.")
    repeats = _affordable_repeats(text, limits)
    value = _load(text, repeats)
    if isinstance(value, list) and (first := _CONTENT.search(text)) and (more := _DIVIDER.search(text, first.end())):
        raise ValueError(f"Line {_line(more)} starts a second YAML document with `---`, and a file can hold only one.")
    marked, count = _LONG_DECIMAL.subn(lambda found: _MARK + found[0], text)
    return _Plain(limits, text, never_merged).convert(value, _load(marked, repeats) if count else value, 0)


def _affordable_repeats(text: str, limits: Limits) -> int:
    """The parser counts the values that aliases repeat but not their size, so first find the longest without them."""
    anchors = {name for sign, name in _ANCHOR.findall(text) if sign == "&"} if "&" in text else set()
    inert = _ANCHOR.sub(lambda m: _MARK + m[2] if m[1] == "*" and m[2] in anchors else m[0], text) if anchors else text
    if inert == text:
        return _MOST_REPEATS
    longest, waiting = 1, [_load(inert, _MOST_REPEATS)]
    exactjson.check(waiting[0], max_depth=limits.nesting)  # Aliases multiply depth too.
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            longest = max(longest, len(value))
        elif isinstance(value, dict | list):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return min(_MOST_REPEATS, 10 * limits.document_bytes // longest)


def _load(text: str, repeats: int) -> Any:
    try:
        return yaml_rs.loads(text, parse_datetime=False, alias_limits=yaml_rs.AliasLimits(repeats))
    except yaml_rs.YAMLDecodeError as exc:
        # The lines in between quote the file, which may hold a secret.
        first, *rest = str(exc).strip().splitlines()
        problem = f"{first}: {rest[-1]}" if rest else first + _duplicate_line(first, text)
        slips = [_slip(found) for pattern in _SLIPS if rest and (found := pattern.search(text))]
        raise ValueError(". ".join([problem, *slips[:1]])) from None


def _line(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def _slip(found: re.Match[str]) -> str:
    return f"Line {_line(found)} {_SLIPS[found.re]}."


def _duplicate_line(message: str, text: str) -> str:
    """The parser names a duplicate key but not its line, so find the second use within one block."""
    key = message.removeprefix("duplicate mapping key: ").strip("'")
    seen: set[int] = set()
    for number, line in enumerate(text.splitlines(), 1):
        content = line.lstrip(" -")
        if content and not content.startswith("#"):
            indent = len(line) - len(content)
            seen = {column for column in seen if column <= len(line) - len(line.lstrip())}
            if content.partition(":")[0].strip("'\" ") == key:
                if indent in seen:
                    return f" at line {number}"
                seen.add(indent)
    return ""


class _Plain:
    """Applies merge keys, makes keys strings and numbers exact, and bounds what aliases expand to."""

    def __init__(self, limits: Limits, text: str, never_merged: Collection[str]) -> None:
        self.nesting = limits.nesting
        self.never_merged = never_merged
        self.room = min(2 * limits.document_bytes, 1_000_000 + 50 * len(text))
        self.misplaced = {found[1]: found for found in _FALSE_INDENT.finditer(text)}  # Unless inside a block of text.

    def convert(self, value: Any, marked: Any, depth: int) -> Any:
        self.room -= len(value) + 1 if isinstance(value, str) else 4
        if self.room < 0:
            raise ValueError("Its aliases expand to too much data.")
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            if isinstance(marked, str):
                return exactjson.number(marked.removeprefix(_MARK))
            if not math.isfinite(value):
                raise ValueError("Infinity and NaN are not JSON numbers.")
            return exactjson.number(repr(value))
        if depth == self.nesting:
            raise ValueError(f"It is nested more than {self.nesting} levels deep.")
        if isinstance(value, list):
            return [self.convert(item, twin, depth + 1) for item, twin in zip(value, marked, strict=True)]
        if not isinstance(value, dict):
            raise ValueError(f"A YAML {type(value).__name__} has no JSON form.")
        found: dict[str, Any] = {}
        for (key, item), twin in zip(value.items(), marked.values(), strict=True):
            if not isinstance(key, str):
                if not isinstance(key, int | float | None):
                    raise ValueError("A key must be a single value.")
                key = exactjson.dumps(key).decode()
            if key in self.misplaced:
                raise ValueError(_slip(self.misplaced[key]))
            if key in found:
                raise ValueError(f"duplicate mapping key: {key!r}")
            self.room -= len(key)
            found[key] = self.convert(item, twin, depth + 1)
        return _merged(found, self.never_merged) if "<<" in found else found


def _merged(found: dict[str, Any], never_merged: Collection[str]) -> dict[str, Any]:
    sources = found.pop("<<")
    merged: dict[str, Any] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise ValueError("The merge key << takes a mapping or a list of mappings.")
        for key in never_merged:
            if key not in found and key in source and merged.get(key, source[key]) != source[key]:
                raise ValueError(f"The merge key << is given `{key}` twice, and would drop one. Write it out in full.")
        merged |= {key: item for key, item in source.items() if key not in merged}
    return merged | found
