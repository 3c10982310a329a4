"""Runs one of Django's management commands, with the database opened if it needs that.

A command runs with keys loaded, the database up and its tables current. One that can do without says so:

    def needs_database(self, options: dict[str, Any]) -> bool: ...
"""

import difflib
import gc
import os
import signal
import sys
import warnings
from contextlib import ExitStack
from typing import Any, NoReturn

import django
import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError, get_commands, load_command_class
from django.db import OperationalError, connections

from reach_project.conf import logs
from reach_project.conf.home import StartError, current_home
from reach_project.management import overview
from reach_project.server import database, supervisor
from reach_project.server.processes import follow_parent

DJANGO_OFFLINE = ("check", "compilemessages", "findstatic", "makemessages", "makemigrations")
DJANGO_OPTIONS = ("version", "verbosity", "settings", "pythonpath", "traceback", "no_color", "force_color")


def run(name: str, arguments: list[str]) -> None:
    # SIGTERM unwinds like Ctrl-C, so that transactions roll back and the embedded database is let go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # An export is UTF-8 in any locale.
    try:
        _run(name, arguments)
        sys.stdout.flush()
    except CommandError as error:
        _fail(str(error), error.returncode)
    except (StartError, ImproperlyConfigured) as error:
        _fail(str(error))
    except (OperationalError, psycopg.OperationalError) as error:
        _fail(database.explain(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            _fail(f"Cannot use {error.filename}: {error.strerror}.")
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, psycopg.errors.InsufficientPrivilege):
                _fail(f"{database.explain(cause)} The gateway's role must own its database.")
            cause = cause.__cause__ or cause.__context__
        _fail(f"Unexpected error. Its text is left out, as it may quote a secret.\n{logs.describe(error)}")


def _fail(message: str, code: int = 1) -> NoReturn:
    print(f"reach: {message}", file=sys.stderr)
    sys.exit(code)


def _run(name: str, arguments: list[str]) -> None:
    if name == "demo":
        _move_to_the_demo_home()
    os.environ["DJANGO_SETTINGS_MODULE"] = "reach_project.settings"
    supervised = bool(os.environ.pop(supervisor.SUPERVISED, ""))
    django.setup()
    command = _load(name)
    gc.freeze()
    gc.enable()
    if supervised:
        follow_parent(supervisor.grace_seconds())

    options = _parse(command, name, arguments)
    positional = options.pop("args", ())
    needs_database = getattr(command, "needs_database", lambda _: name not in DJANGO_OFFLINE)
    with ExitStack() as stack:
        if needs_database(options):
            stack.enter_context(database.opened())
            if name != "migrate" and not supervised:
                database.prepare(upgrade=settings.REACH_EMBEDDED_DATABASE)
                connections.close_all()
        else:
            # makemigrations looks at a database if there is one, and needs none.
            warnings.filterwarnings("ignore", "Got an error checking a consistent migration history")
        command.execute(*positional, **options)


def _move_to_the_demo_home() -> None:
    """The sample company never lands in a real installation, or uses its keys, secrets, broker or mail server."""
    home = current_home() / "demo"
    harmless = [f"REACH_{name}" for name in ("PUBLIC_URL", "ALLOWED_HOSTS", "TIME_ZONE", "LOG_LEVEL", "METRICS_TOKEN")]
    for name in list(os.environ):
        if name.startswith(("REACH_", "DATABASE_URL", "BROKER_URL", "EMAIL_URL")) and name not in harmless:
            del os.environ[name]
    os.environ["REACH_HOME"] = str(home)
    os.environ.setdefault("REACH_LOG_LEVEL", "WARNING")
    os.environ["REACH_LOG_FORMAT"] = "text"


def _load(name: str) -> BaseCommand:
    if name in ("createsuperuser", "changepassword"):  # Django's own would leave no event.
        raise CommandError("Staff accounts are managed with `reach user`.", returncode=2)
    if name not in get_commands():
        matches = difflib.get_close_matches(name, overview.commands(), 1)
        nearest = "".join(f" Did you mean `{match}`?" for match in matches)
        raise CommandError(f"There is no command `{name}`.{nearest} See `reach --help`.", returncode=2)
    return load_command_class(get_commands()[name], name)


def _parse(command: BaseCommand, name: str, arguments: list[str]) -> dict[str, Any]:
    command._called_from_command_line = True  # type: ignore[attr-defined]
    command.suppressed_base_arguments = {f"--{option.replace('_', '-')}" for option in (*DJANGO_OPTIONS, "skip_checks")}
    options = vars(command.create_parser("reach", name).parse_args(arguments))
    # Django's checks look for mistakes in the code. CI runs them; a user should not wait for them.
    return options | {"skip_checks": True}
