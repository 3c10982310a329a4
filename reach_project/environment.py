"""Reads settings from the environment. A bad value gets a message that names its variable."""

from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from reach_project.variables import VARIABLES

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
