"""Pydantic's errors in words for the person who typed the value, in a form or in a file."""

from collections.abc import Sequence
from typing import Any

from django.utils.translation import gettext_noop as _
from pydantic_core import ErrorDetails

_PATH = _("expected names with one dot between them, such as body.amount")
_WORD = _("use only letters, digits, - and _, and at most 64 of them")
_IDENTIFIER = _("use only letters, digits and _, and begin with a letter")
# What each pattern in a settings model asks for. A test fails while one has no words.
PATTERNS = {
    r"^[^.]+(\.[^.]+)*$": _PATH,
    r"^(params(\.[^.]+)+)?$": _("expected a parameter, such as params.body.amount"),
    r"^[^.]+\.[^.]+$": _("expected a connector and its tool, such as erp.getOrder"),
    r"^[a-z][a-z0-9]{0,19}$": _("use at most 20 small letters and digits, and begin with a letter"),
    r"^[a-z0-9-]{1,63}$": _("use only small letters, digits and -, such as eu-west-1"),
    r"^[A-Za-z0-9_-]*$": _("use only letters, digits, - and _"),
    r"^[A-Za-z0-9_-]{0,64}$": _WORD,
    r"^[A-Za-z0-9_-]{1,64}$": _WORD,
    r"^[A-Za-z0-9_-]{1,128}$": _("use only letters, digits, - and _, and at most 128 of them"),
    r"^[A-Za-z_][A-Za-z0-9_]*$": _IDENTIFIER,
    r"^[A-Za-z_][A-Za-z0-9_]{0,39}$": _("use at most 40 letters, digits and _, and begin with a letter"),
    r"^[A-Za-z0-9_.:/*-]{1,200}$": _("expected a method's name or a pattern, such as stock.get or stock.*"),
    r"^[A-Za-z0-9_.:/-]{1,200}$": _("expected a method's name, such as stock.get"),
    r"^/": _("expected a path that begins with /"),
    r"^(/[!-~]*)?$": _("expected a path that begins with / and has no spaces"),
    r"^[^:]*$": _("it cannot hold a colon"),
    r"^[!-~]*$": _("use only English letters, digits and signs, with no spaces"),
}
_PAIRS = _("expected names with their values, one `name: value` on each line")
# By the first word of the error's type.
_KINDS = {
    "missing": _("this is required"),
    "string": _("expected text"),
    "int": _("expected a whole number, such as 20"),
    "float": _("expected a number, such as 1500 or 19.99"),
    "decimal": _("expected a number, such as 1500 or 19.99"),
    "finite": _("expected a number, such as 1500 or 19.99"),
    "bool": _("expected true or false"),
    "date": _("expected a date such as 2027-01-31"),
    "datetime": _("expected a date such as 2027-01-31, or with a time such as 2027-01-31 18:00"),
    **dict.fromkeys(("dict", "mapping", "model"), _PAIRS),
    **dict.fromkeys(("list", "tuple", "set", "frozen"), _("expected a list, such as [a, b]")),
}
_LIMITS = {
    "greater_than": "expected more than {gt}",
    "greater_than_equal": "expected {ge} or more",
    "less_than": "expected less than {lt}",
    "less_than_equal": "expected {le} or less",
    "string_too_long": "use at most {max_length} characters",
    "too_long": "give at most {max_length}",
    "too_short": "give at least {min_length}",
    "enum": "expected {expected}",
    "literal_error": "expected {expected}",
    "union_tag_invalid": "expected {discriminator} to be one of {expected_tags}",
    "union_tag_not_found": "{discriminator} is required",
}


def cause(error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "string_pattern_mismatch":
        return PATTERNS.get(context["pattern"], _("it holds a character that is not allowed here"))
    if kind == "string_too_short":
        if context["min_length"] == 1:
            return _("this cannot be empty")
        return f"use at least {context['min_length']} characters"
    if kind in _LIMITS:
        return _LIMITS[kind].format(**context)
    return _KINDS.get(kind.partition("_")[0], error["msg"].removeprefix("Value error, "))


def place(error: ErrorDetails, data: Any) -> list[str]:
    """The keys that lead to the value, without the names that pydantic gives to the members of a union."""
    steps = []
    for step in error["loc"]:
        if _holds(data, step):
            data = data[step]
        elif _names_a_type(str(step)):
            continue
        steps.append(str(step))
    return steps


def telling(errors: Sequence[ErrorDetails], data: Any) -> list[ErrorDetails]:
    """A union fails once for each member. Where one member had the right type, the others' errors only mislead."""
    places = [place(error, data) for error in errors]
    specific = [found for found, error in zip(places, errors, strict=True) if not error["type"].endswith("_type")]
    kept = []
    for found, error in zip(places, errors, strict=True):
        if not (error["type"].endswith("_type") and any(other[: len(found)] == found for other in specific)):
            kept.append(error)
    return kept


def _holds(data: Any, step: int | str) -> bool:
    if isinstance(data, list | tuple):
        return isinstance(step, int) and step < len(data)
    return isinstance(data, dict) and step in data


def _names_a_type(step: str) -> bool:
    return "[" in step or step[:1].isupper() or step.removeprefix("constrained-") in ("str", "int", "float", "bool")
