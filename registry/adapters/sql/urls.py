"""Reads a database URL as people type it, and lets nothing through that reaches into the gateway's own machine."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from registry.adapters.base import BadConfig
from registry.adapters.http.addresses import check_host, reachable
from registry.adapters.logins import Login

POSTGRESQL, MYSQL, SQLITE = "postgresql", "mysql", "sqlite"
CONNECT_SECONDS = 5
_DIALECTS = {"postgresql": POSTGRESQL, "postgres": POSTGRESQL, "mysql": MYSQL, "mariadb": MYSQL, "sqlite": SQLITE}
_PORTS = {POSTGRESQL: 5432, MYSQL: 3306}
# Each option that is known to be harmless, with the values that it may have.
_OPTIONS = {
    POSTGRESQL: {
        "sslmode": "disable|allow|prefer|require|verify-ca|verify-full",
        "sslrootcert": "system",
        "channel_binding": "disable|prefer|require",
        "target_session_attrs": "any|read-write|read-only|primary|standby|prefer-standby",
        "application_name": r"[\w .-]+",
        "host": "/[^,]*",
    },
    MYSQL: {"ssl-mode": "(?i)disabled|preferred|required|verify_identity", "charset": "utf8mb4"},
    SQLITE: {},
}
_SHAPE = "must look like postgresql://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE or sqlite:////FOLDER/FILE"


@dataclass(frozen=True)
class Target(Login):
    dialect: str
    database: str
    host: str = ""
    port: int = 0
    options: dict[str, str] = field(default_factory=dict)
    patience: int = CONNECT_SECONDS  # Seconds to wait for a connection.

    def addresses(self) -> list[str]:
        return reachable(self.host, "database")


def parse(text: str) -> Target:
    """Raises a `BadConfig` that repeats nothing of the URL."""
    try:
        url = urlsplit(text)
        dialect, port = _DIALECTS[url.scheme.partition("+")[0]], url.port
    except (KeyError, ValueError):
        raise BadConfig(_SHAPE) from None
    if "#" in text or "\x00" in unquote(text):
        raise BadConfig("must hold no NUL character, and spell # as %23")
    options, known = dict(parse_qsl(url.query, keep_blank_values=True)), _OPTIONS[dialect]
    for name, value in options.items():
        if name not in known:
            raise BadConfig(f"may have only these options: {', '.join(known)}" if known else "may have no options")
        if not re.fullmatch(known[name], value):
            raise BadConfig(f"must give `{name}` a value that matches {known[name]}")
    database = unquote(url.path).lstrip("/")
    if dialect == SQLITE:
        if url.netloc or not database or database.startswith((":memory:", "file:")):
            raise BadConfig("must name a file, as in sqlite:////srv/data/shop.db")
        return Target(dialect, f"/{database}")
    host = options.pop("host", unquote(url.hostname or ""))
    if not (host and url.username and database) or "," in host or host.startswith("@"):
        raise BadConfig(_SHAPE)
    check_host(host)
    user, password = unquote(url.username), unquote(url.password or "")
    return Target(dialect, database, host, port or _PORTS[dialect], options, user=user, password=password)
