"""Names for tools and arguments that every model provider accepts, and that stay the same from import to import."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

LONGEST_TOOL, LONGEST_ARGUMENT = 256, 64
_SIGNS = {"<=": "_lte", ">=": "_gte", "<": "_lt", ">": "_gt", "!": "_not"}


def tool_names(operations: list[tuple[str, str, str]]) -> list[str]:
    """A name for each `(operationId, method, path)`."""
    wanted = [
        re.sub(r"[^A-Za-z0-9_-]", "_", _in_ascii(given))
        or re.sub(r"[^A-Za-z0-9-]+", "_", f"{method.lower()}_{path}").strip("_")
        for given, method, path in operations
    ]
    return _unique(wanted, [given for given, _, _ in operations], [" ".join(each) for each in operations], LONGEST_TOOL)


def argument_names(parameters: list[tuple[str, str]]) -> list[str]:
    """An argument for each `(location, name)`. None is called `body`."""
    uses = Counter(name for _, name in parameters)
    given = [f"{location}_{name}" if uses[name] > 1 or name == "body" else name for location, name in parameters]
    wanted = [_safe(name) for name in given]
    wanted = [f"{place[0]}_body" if name == "body" else name for name, place in zip(wanted, parameters, strict=True)]
    return _unique(wanted, [name for _, name in parameters], [" ".join(each) for each in parameters], LONGEST_ARGUMENT)


def aliases(refused: list[str], taken: Collection[str]) -> dict[str, str]:
    """An alias for each name. None is a `taken` name in any case, since many systems ignore case."""
    wanted = [re.sub(r"[.-]", "_", _safe(_in_ascii(name))) for name in refused]
    wanted = [f"_{name}" if name[0].isdigit() else name for name in wanted]
    uses = Counter(name.casefold() for name in (*wanted, *taken))
    found = {}
    for name, alias in zip(refused, wanted, strict=True):
        others = uses[alias.casefold()] - 1
        while others or len(alias) > LONGEST_ARGUMENT:
            alias = _with_digest(alias, f"{name} {alias}", LONGEST_ARGUMENT)
            others = uses[alias.casefold()]
        found[name] = alias
    return found


def is_blanked(stored: str, name: str) -> bool:
    """Whether `stored` is this tool name with `_` for each code point, as version 0.1.0 named such a tool."""
    blanked = re.sub("u[0-9a-f]{4}|U[0-9a-f]{8}", "_", name)
    return blanked != name and bool(re.fullmatch(f"{re.escape(blanked)}(_[0-9a-f]{{8}})?", stored))


def _in_ascii(name: str) -> str:
    """Other characters as code points: `天气` is `u5929u6c14`. Unlike a transliteration, that can never change."""
    return "".join(map(_code_point, name))


def _code_point(character: str) -> str:
    if character.isascii():
        return character
    return f"u{ord(character):04x}" if ord(character) <= 0xFFFF else f"U{ord(character):08x}"


def _with_digest(name: str, identity: str, longest: int) -> str:
    return f"{name[: longest - 9]}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _safe(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        return name
    name = re.sub("|".join(_SIGNS), lambda sign: _SIGNS[sign[0]], name)
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_") or "parameter"


def _unique(wanted: list[str], given: list[str], identities: list[str], longest: int) -> list[str]:
    """A contested name goes only to a sole claimant who spelt it so. Order never decides, or a grant could move."""
    uses = Counter(wanted)
    exact = Counter(name for name, original in zip(wanted, given, strict=True) if name == original)
    return [
        name
        if len(name) <= longest and (uses[name] == 1 or (name == original and exact[name] == 1))
        else _with_digest(name, identity, longest)
        for name, original, identity in zip(wanted, given, identities, strict=True)
    ]
