"""For connectors that log in with a `url` and a `password`, as those of databases and brokers do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, TypeVar

from pydantic import AfterValidator

from registry.adapters.base import BadConfig, Permanent
from registry.adapters.http.config import Secret, never_literal

Password = Annotated[Secret | None, never_literal("password")]


@dataclass(frozen=True, kw_only=True)
class Login:
    user: str = ""
    password: str = field(default="", repr=False)


L = TypeVar("L", bound=Login)


def without_password(parse: Callable[[str], Login]) -> AfterValidator:
    def check(url: str | Secret) -> str | Secret:
        if isinstance(url, str) and parse(url).password:
            raise ValueError(
                "must not hold a password: name a secret for it under `password`. "
                "In YAML, add `password: {secret: password}`, or use {secret: url}"
            )
        return url

    return AfterValidator(check)


def read(parse: Callable[[str], L], url: str | Secret, password: Secret | None, secrets: Mapping[str, str]) -> L:
    """The parsed URL, with its secrets filled in. Raises `Permanent`."""
    try:
        login = parse(url if isinstance(url, str) else secrets[url.secret])
    except BadConfig as bad:
        raise Permanent(f"The connector's URL {bad}.") from None
    return replace(login, password=secrets[password.secret]) if password else login
