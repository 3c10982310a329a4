"""The audit log's own settings. docs/reference.md describes them."""

from pathlib import Path

import environ
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

_env = environ.Env()


def _count(name: str, default: int) -> int:
    value = _env.str(name, default="").strip() or str(default)
    if not value.isdecimal():
        raise ImproperlyConfigured(f"{name} must be a whole number, zero or more, not {value!r}.")
    return int(value)


RETENTION_DAYS = _count("REACH_AUDIT_RETENTION_DAYS", 0)
PARAMS_DAYS = _count("REACH_AUDIT_PARAMS_DAYS", 0)
RESULT_DAYS = _count("REACH_AUDIT_RESULT_DAYS", 30)
RESULT_BYTES = _count("REACH_AUDIT_RESULT_BYTES", 65536)
OLD_KEYS_FILE: str = _env.str("REACH_AUDIT_OLD_KEYS_FILE", default="")


def checkpoint_file() -> Path:
    return Path(_env.str("REACH_AUDIT_CHECKPOINT_FILE", default="") or Path(settings.REACH_HOME, "checkpoints.jsonl"))


def archive_dir() -> Path:
    return Path(_env.str("REACH_AUDIT_ARCHIVE_DIR", default="") or Path(settings.REACH_HOME, "archive"))
