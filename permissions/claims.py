"""A JWT's expiry, and the claims that its issuer left out for lack of space."""

from collections.abc import Iterable, Mapping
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
    if not (claims and omitted(claims)):
        return False
    read = [source.removeprefix("session.") for source in rules.bind.values()]
    read += [path for source in rules.conditions.values() for path in compiled(source).paths("session")]
    return _any_omitted(read, claims)


def condition_reads_omitted(condition: str, claims: Mapping[str, Any] | None) -> bool:
    return bool(condition and claims and _any_omitted(compiled(condition).paths("session"), claims))


def _any_omitted(paths: Iterable[str], claims: Mapping[str, Any]) -> bool:
    names = omitted(claims)
    return any(path == "claims" or f"{path}.".startswith(f"claims.{name}.") for path in paths for name in names)
