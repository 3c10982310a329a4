"""What a JWT's claims say about the JWT itself."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any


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
