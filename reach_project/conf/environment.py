"""Reads settings from the environment. A bad value gets a message that names its variable."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from reach_project.conf.variables import VARIABLES

# Any NAME can also be given as NAME_FILE, the path of a file that holds the value.
env = environ.FileAwareEnv()


def text(name: str, default: str = "") -> str:
    """The variable as it was written. `env` itself takes a leading $ for the name of another variable."""
    default = default or str(VARIABLES[name].default)
    try:
        return str(environ.FileAwareMapping(cache=False).get(name, "")).strip() or default
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot read {name}_FILE: {error.strerror}.") from None


def words(name: str) -> list[str]:
    """A list, separated by commas or spaces."""
    return text(name).replace(",", " ").split()


def positive(name: str) -> int:
    value = text(name)
    if not value.isdecimal() or int(value) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above zero, not {value!r}.")
    return int(value)


def origin(name: str, default: str) -> str:
    """A scheme, a host and perhaps a port, with no trailing slash."""
    try:
        url = urlsplit(text(name, default).rstrip("/"))
        has_extras = url.path or url.query or url.fragment or url.username
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not has_extras:
            return f"{url.scheme}://{url.netloc.lower()}"
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be an address with no path, such as https://reach.example.com.")


def check_mail_oauth(client: Mapping[str, str], mail: Mapping[str, Any]) -> None:
    """`mail` holds the settings that EMAIL_URL gave."""
    for part, value in client.items():
        if not value:
            raise ImproperlyConfigured(f"To log in to the mail server with OAuth, also set REACH_EMAIL_{part.upper()}.")
    if not client["token_url"].startswith(("https://", "http://")):
        raise ImproperlyConfigured("REACH_EMAIL_TOKEN_URL must be a full https:// URL.")
    encrypted = mail.get("EMAIL_USE_TLS") or mail.get("EMAIL_USE_SSL")
    if not encrypted or not mail.get("EMAIL_HOST_USER") or mail.get("EMAIL_HOST_PASSWORD"):
        raise ImproperlyConfigured(
            "With OAuth, EMAIL_URL needs TLS, the mailbox and no password: smtp+tls://alerts%40example.com@host:587."
        )
