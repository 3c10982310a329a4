"""One module for each kind of database. Everything here blocks, so it runs on the pool's threads."""

from registry.adapters.base import Permanent
from registry.adapters.sql.drivers.base import Connection
from registry.adapters.sql.drivers.postgresql import PostgreSQL
from registry.adapters.sql.drivers.sqlite import SQLite
from registry.adapters.sql.urls import MYSQL, SQLITE


def load(dialect: str) -> type[Connection]:
    if dialect != MYSQL:
        return SQLite if dialect == SQLITE else PostgreSQL
    try:
        from registry.adapters.sql.drivers.mysql import MySQL
    except ImportError:
        raise Permanent("MySQL and MariaDB need the extra `mysql`: install django-agent-reach[mysql].") from None
    return MySQL
