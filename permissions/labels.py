"""What a session has been given, and the rule that keeps a fooled agent from carrying it out. Pure."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from functools import lru_cache

from django.utils.translation import gettext_noop

from registry.catalogue import LiveTool
from registry.labels import Label

UNTRUSTED = "untrusted"
PRIVATE = "private"
SESSION_LABELS = (PRIVATE, UNTRUSTED)  # What `session.labels` can hold.
WATCHED = "watched:untrusted"  # It would be `untrusted`, if staff switched that label on.
# The ledger lists this among a session's labels, with a suffix that changes whenever its credentials do.
CREDENTIALS = "credentials:"

WHY_OUTBOUND = gettext_noop(
    "The agent has read text that outsiders can write, and private data, and this call can reach outsiders."
)
WHY_PUBLISHES = gettext_noop(
    "The agent has read text that outsiders can write, and this call can show stored data to outsiders."
)
WHY_CREDENTIAL = gettext_noop(
    "This call contains a password, key or token that the agent was given by an earlier call."
)
WHY_NOT_EXEMPT = gettext_noop("The agent has read text that outsiders can write, so its exemption does not apply.")


class MarkKind(StrEnum):
    LABEL = "label"
    CREDENTIAL = "credential"


@lru_cache(maxsize=1024)
def split(listed: frozenset[str]) -> tuple[frozenset[str], str]:
    """What the ledger lists for a session: its labels, and the revision of its credentials if it has any."""
    revision = next((name for name in listed if name.startswith(CREDENTIALS)), "")
    return listed - {revision}, revision


def private_from(tool: LiveTool) -> str:
    """The label of a tool's private data. A peer's names the peer, who knows its own replies."""
    if "delegates_to" in tool.traits:
        return f"{PRIVATE}:{tool.connector.name}"
    return PRIVATE


def is_private(label: str) -> bool:
    return label.partition(":")[0] == PRIVATE


def in_conditions(labels: Iterable[str]) -> list[str]:
    return sorted({label.partition(":")[0] for label in labels}.intersection(SESSION_LABELS))


def why_held(labels: Collection[str], tool: LiveTool, *, watching: bool = False) -> str:
    """Why a session with these labels may not call the tool without a person, or nothing.

    With `watching`, the labels that staff only watch count as if they were switched on.
    """
    if UNTRUSTED not in labels and not (watching and WATCHED in labels):
        return ""
    on_tool = tool.labels | tool.watched_labels if watching else tool.labels
    if Label.PUBLISHES in on_tool:
        return WHY_PUBLISHES
    if Label.OUTBOUND not in on_tool:
        return ""
    private = set(filter(is_private, labels))
    if "delegates_to" in tool.traits:
        private.discard(private_from(tool))
    return WHY_OUTBOUND if private else ""
