"""Tells a slip of the keyboard from another name."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

LONG_NAME = 8  # From this length on, two letters more or fewer are still a slip.


@lru_cache(maxsize=65536)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_near_miss(name: str, known: str) -> bool:
    """Whether `name` is `known` in another case or style, or with a typo."""
    short, long = sorted((_letters(name), _letters(known)), key=len)
    if short == long:
        return name != known
    if len(long) - len(short) > 2:
        return False
    if re.sub(r"\d", "", short) == re.sub(r"\d", "", long):  # `address2` is no slip for `address1`.
        return False
    if len(long) < 4 and set(short) != set(long):  # Nor is `ip` for `id`.
        return False
    if len(short) >= LONG_NAME and _is_within(short, long):
        return True
    return _one_edit_apart(short, long)


def _is_within(short: str, long: str) -> bool:
    rest = iter(long)
    return all(letter in rest for letter in short)


def _one_edit_apart(short: str, long: str) -> bool:
    if len(short) != len(long):
        return len(short) + 1 == len(long) and _is_within(short, long)
    differing = [at for at in range(len(short)) if short[at] != long[at]]
    if len(differing) != 2:
        return len(differing) == 1
    first, second = differing
    return second == first + 1 and (short[first], short[second]) == (long[second], long[first])


def near_miss(name: str, known: Iterable[str]) -> str:
    """The known name for which this one is a slip, or nothing."""
    return nearest(name, [each for each in known if is_near_miss(name, each)])


def nearest(name: str, known: Iterable[str], cutoff: float = 0) -> str:
    """The known name that is most like this one, or nothing."""
    by_letters = {_letters(each): each for each in sorted(known, reverse=True)}
    found = difflib.get_close_matches(_letters(name), by_letters, n=1, cutoff=cutoff)
    return by_letters[found[0]] if found else ""


def suggestion(name: str) -> str:
    """The sentence to put after an error, if there is a name to suggest."""
    return f" Did you mean '{name}'?" if name else ""
