"""What staff say about the data that a tool returns and is sent."""

from collections.abc import Iterable
from enum import StrEnum


class Label(StrEnum):
    UNTRUSTED = "untrusted"  # Outsiders can write what it returns.
    PUBLIC = "public"  # What it returns is not confidential. Without this label, it is private.
    OUTBOUND = "outbound"  # What it is sent can reach outsiders.
    PUBLISHES = "publishes"  # It lets outsiders see what is already stored, so it needs no private read to leak.


SENDING = frozenset({Label.OUTBOUND, Label.PUBLISHES})


def of_tool(on_tool: Iterable[str] | None, on_connector: Iterable[str] | None, *, writes: bool) -> list[str] | None:
    """The labels that staff have given a tool, or None where they have said nothing."""
    if on_tool is not None:
        return sorted(set(map(str, on_tool)))
    if on_connector is None:
        return None
    return sorted({str(label) for label in on_connector if writes or label not in SENDING})


def strictest(*lists: Iterable[str]) -> list[str]:
    """Every label adds a guard, except `public`, which takes one away."""
    sets = [set(map(str, each)) for each in lists]
    found = set.union(*sets)
    if not all(Label.PUBLIC in each for each in sets):
        found.discard(Label.PUBLIC)
    return sorted(found)
