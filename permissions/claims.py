"""What a JWT's claims say about the JWT itself."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from permissions.conditions import compiled
from permissions.rules import Rules


def no_later_than_jwt(end: datetime, claims: Mapping[str, Any] | None) -> datetime:
    """`end`, or the JWT's expiry if that comes first."""
    if claims is None or int(claims["exp"]) >= end.timestamp():
        return end
    return datetime.fromtimestamp(int(claims["exp"]), UTC)


def omitted(claims: Mapping[str, Any]) -> set[str]:
    """The claims that the user has and the JWT leaves out, as Entra ID does with `groups` past 200 of them."""
    elsewhere = claims.get("_claim_names")
    names = set(elsewhere) if isinstance(elsewhere, Mapping) else set()
    if claims.get("hasgroups"):
        names.add("groups")
    return names - claims.keys()


def reads_omitted(rules: Rules, claims: Mapping[str, Any] | None) -> bool:
    """Whether a rule reads a claim that was left out. `has()` would take such a claim for one that the user lacks."""
    names = omitted(claims) if claims else None
    if not names:
        return False
    conditions, sources = [rules.when, rules.approve_when], list(rules.bind.values())
    if rules.require:
        conditions.append(rules.require.when)
        sources += [source for source in rules.require.params.values() if isinstance(source, str)]
    sources += [f"session.{path}" for text in conditions if text for path in compiled(text).paths("session")]
    return any(
        source == "session.claims" or f"{source}.".startswith(f"session.claims.{name}.")
        for source in sources
        for name in names
    )
