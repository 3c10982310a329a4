"""Hides a held call's secrets from its approvers, in a way that lets an agent hide nothing else.

What the tool's schema calls a secret is never shown. An agent chooses everything else, so a value that only looks
like a secret is a suspect: the page warns of it and can show it. An amount or an account is never a suspect.
"""

import re
from typing import Any

from approvals.display import is_telling
from audit.kinds import ACCOUNT, AMOUNT, CARD, SECRET
from audit.masking import DEFAULT, Masker
from audit.names import kind_of_name
from audit.patterns import spans
from gateway.domain.requests import CallRequest
from gateway.ledger.stored import Redacted
from registry.adapters.base import JSON

SHORTEST_COPY = 4


def redact(masker: Masker, params: JSON, request: CallRequest) -> Redacted | None:
    """None where there is nothing to hide."""
    suspects: list[tuple[str, Any]] = []
    hidden: set[str] = set()

    def walk(value: Any, masked: Any, place: Any, name: str, declared: bool) -> Any:
        if value == masked:
            return value
        if isinstance(masked, dict):
            shown = {}
            for (key, item), masked_item in zip(value.items(), masked.values(), strict=True):
                below = place.child(key)
                secret = declared or below.kind == SECRET or (key in place._named and kind_of_name(key) == SECRET)
                shown[key] = walk(item, masked_item, below, key, secret)
            return shown
        if isinstance(masked, list):
            return [walk(item, other, place, name, declared) for item, other in zip(value, masked, strict=True)]
        if not declared:
            if is_telling(name) or _loses_money(str(value), masked):
                return value
            suspects.append((name[-200:], value))
        hidden.add(str(value))
        return masked

    context, reason = request.context or {}, request.reason or ""
    shown_params = walk(params, masker.without_secrets(params), masker.root, "", False)
    shown_context = walk(context, DEFAULT.without_secrets(context), DEFAULT.root, "", False)
    # The system never gets the reason, so hiding a copy there hides nothing that matters.
    copies = sorted((text for text in hidden if len(text) >= SHORTEST_COPY and text in reason), key=len, reverse=True)
    said = re.sub("|".join(map(re.escape, copies)), f"[{SECRET}]", reason) if copies else reason
    said = DEFAULT.without_secrets(said)
    return Redacted(shown_params, shown_context, said, suspects) if hidden or said != reason else None


def _loses_money(text: str, masked: str) -> bool:
    """Whether masking took an amount or an account out of the text."""
    return _sums_and_accounts(text) > _sums_and_accounts(masked)


def _sums_and_accounts(text: str) -> int:
    return sum(kind in (AMOUNT, ACCOUNT, CARD) for _, _, kind in spans(text))
