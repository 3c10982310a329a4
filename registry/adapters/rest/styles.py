"""Spells a value as OpenAPI's `style` and `explode` say."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from audit import exactjson
from registry.adapters.base import JSON

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

Escape = Callable[[str], str]


class Unsendable(ValueError):
    """A value that fits its schema, and yet the system would read it as something else."""

    def __init__(self, problem: str, expected: str, field: str = "") -> None:
        super().__init__(problem)
        self.problem, self.expected, self.field = problem, expected, field


def text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else exactjson.dumps(value).decode()


def escape(value: str) -> str:
    return value if value.isalnum() and value.isascii() else quote(value, safe="")


def escape_unreserved(value: str) -> str:
    """For `allowReserved`. Whatever could end the value or start another is escaped all the same."""
    return quote(value, safe=":/?@!$'()*,")


def joined(value: Any, style: str, encode: Escape, *, explode: bool = False, delimiter: str = ",") -> str:
    """A value as one piece of text."""
    if not isinstance(value, dict | list):
        return encode(text(value))
    if isinstance(value, list):
        items = [encode(text(item)) for item in value]
    elif explode:
        items = [f"{encode(key)}={encode(text(item))}" for key, item in value.items()]
    else:
        items = [encode(text(item)) for pair in value.items() for item in pair]
    if style in _DELIMITERS:
        delimiter = encode(_DELIMITERS[style])
    if any(delimiter in item for item in items):
        raise Unsendable(f"An item holds the separator {_DELIMITERS.get(style, delimiter)!r}.", "items without it")
    return delimiter.join(items)


def split(items: str, style: str) -> list[str]:
    """The items of an array that `joined` spelt."""
    return items.split(_DELIMITERS.get(style, ","))


def segment(name: str, value: Any, style: str, explode: bool) -> str:
    """A value for its place in a path."""
    if style == "matrix":
        found = pairs(name, value, {"explode": explode}, escape)
        return "".join(f";{key}={item}" for key, item in found)
    if style == "label":
        return "." + joined(value, style, escape, explode=explode, delimiter="." if explode else ",")
    return joined(value, style, escape, explode=explode)


def pairs(name: str, value: Any, rule: JSON, encode: Escape) -> list[tuple[str, str]]:
    """A value as the names and values of a query or a form."""
    style = rule.get("style", "form")
    if isinstance(value, dict | list):
        if style == "deepObject":
            return [(encode(key), encode(text(item))) for key, item in _deep(name, value)]
        if rule.get("explode"):
            named = value.items() if isinstance(value, dict) else [(name, value)]
            return [(encode(key), encode(text(item))) for key, items in named for item in listed(items)]
    return [(encode(name), joined(value, style, encode))]


def check_spread(value: Any, rule: JSON, taken: Callable[[], set[str]]) -> None:
    """An exploded object's keys become names of their own, so they must not pass for any that is `taken`."""
    if isinstance(value, dict) and rule.get("explode") and rule.get("style") != "deepObject":
        names = {_stem(name) for name in (*taken(), "_method")}
        if any(_stem(key) in names for key in value):
            raise Unsendable("A key has the name of another parameter or a credential.", "other keys")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _stem(name: str) -> str:
    """Some servers ignore case in names, and read `id[]` as `id`."""
    return name.partition("[")[0].strip().lower()


def _deep(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if "[" in key or "]" in key:
                raise Unsendable("A key holds a square bracket.", "keys without [ or ]")
            yield from _deep(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _deep(f"{name}[{index}]", item)
    else:
        yield name, value
