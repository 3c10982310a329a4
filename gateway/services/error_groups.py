"""Dead letters whose error may be a refusal or a crash, grouped so that staff can say which it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from audit.masking import DEFAULT
from gateway.domain.states import Status
from gateway.ledger.stored import Stored, outcome_of
from gateway.models import Call
from registry import paths, refusals
from registry.adapters.base import BadConfig
from registry.refusals import LONGEST_TEXT, DeclaredRefusal, Reported

NEWEST = 500  # Each letter has to be decrypted and masked.
_LONGEST_READ = 2000
_LONGEST_CODE = 200
# In JSON, masking puts a string where there may have been a number.
_PLACEHOLDER = re.compile(r'"?\[[a-z_]+(: \d+ characters)?\]"?')
_WORD_WITH_A_DIGIT = re.compile(r"[A-Za-z0-9_-]*\d(?:[.,:/]?[A-Za-z0-9_-])*")


@dataclass(frozen=True)
class Group:
    tool: str
    error: Reported  # Its text has `*` for each value and number.
    calls: list[Call]  # The newest first.


def among(letters: QuerySet[Call]) -> list[Group]:
    """The largest first."""
    found: dict[tuple[str, Reported], list[Call]] = {}
    for call in letters.filter(Q(status=Status.UNKNOWN) | Q(unproven=True)).order_by("-pk")[:NEWEST]:
        if error := error_of(call):
            found.setdefault((call.tool, error), []).append(call)
    groups = [Group(tool, error, calls) for (tool, error), calls in found.items()]
    return sorted(groups, key=lambda group: -len(group.calls))


def body_of(call: Call) -> Any:
    """The system's own words, where they alone leave the call's effect in doubt. Otherwise None."""
    error = outcome_of(call).error
    if error and error.get("ambiguous"):
        return error.get("upstream")
    return None


def error_of(call: Call, declared: Sequence[DeclaredRefusal] = ()) -> Reported | None:
    """Its error without what differs from call to call, which is also what could be personal.

    Of several errors it is the first that is not yet `declared`.
    """
    body = body_of(call)
    if body is None:
        return None
    errors = list(zip(refusals.reported(body), refusals.reported(DEFAULT.value(body)), strict=False))
    undeclared = (pair for pair in errors if not any(refusal.covers(pair[0]) for refusal in declared))
    error, masked = next(undeclared, errors[0])
    code = _without_values(masked.code, call)
    if code != error.code or "*" in code or not code.isprintable() or len(code) > _LONGEST_CODE:
        code = ""
    return Reported(code, _pattern(masked.text, error, call))


def _pattern(masked: str, error: Reported, call: Call) -> str:
    """A text that matches `error`, made only of what masking left of it."""
    text = _without_values(masked[:_LONGEST_READ], call)
    text = _WORD_WITH_A_DIGIT.sub("*", _PLACEHOLDER.sub("*", text))
    text = _without_values(text, call)  # A value that was joined to a number stands alone now.
    text = re.sub(r"\*( ?\*)+", "*", "".join(each if each.isprintable() else "*" for each in text))
    if len(text) >= LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT - 1]}*"
    # Masking also shortens values and renames keys. From where the two texts part, `*` stands for the rest.
    parts = text.split("*")
    while not DeclaredRefusal.model_construct(text=text).covers(error):
        text = "*".join(parts).rstrip("*") + "*"
        parts = parts[:-1]
    return text


def check(refusal: DeclaredRefusal, call: Call) -> None:
    """Raise `BadConfig` unless this declaration, made from this call, may go into settings and events."""
    if not any(refusal.covers(error) for error in refusals.reported(body_of(call))):
        raise BadConfig(_("That does not match this error. Give its whole text, with * for what varies."))
    # Part by part, or the `*` in "password: *" would count as a secret.
    if any(DEFAULT.text(_without_values(part, call)) != part for part in refusal.text.split("*")):
        raise BadConfig(_("The text holds a value of the call, or personal data. Put * in its place."))


def _without_values(text: str, call: Call) -> str:
    stored = Stored.of(call)
    sent = [call.user, call.tenant]
    if stored:
        sent += paths.strings([stored.request.params, stored.request.context])
    for value in sorted({" ".join(each.split()) for each in sent}, key=len, reverse=True):
        if len(value) > 1 and value.casefold() in text.casefold():
            text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])", "*", text)
    return text
