"""The audit log's own settings. docs/audit.md describes them."""

from pathlib import Path

import environ
from django.conf import settings

_env = environ.Env()

RETENTION_DAYS: int = _env.int("REACH_AUDIT_RETENTION_DAYS", default=0)
PARAMS_DAYS: int = _env.int("REACH_AUDIT_PARAMS_DAYS", default=0)
RESULT_DAYS: int = _env.int("REACH_AUDIT_RESULT_DAYS", default=30)
RESULT_BYTES: int = _env.int("REACH_AUDIT_RESULT_BYTES", default=65536)
OLD_KEYS_FILE: str = _env.str("REACH_AUDIT_OLD_KEYS_FILE", default="")


def checkpoint_file() -> Path:
    return Path(_env.str("REACH_AUDIT_CHECKPOINT_FILE", default="") or Path(settings.REACH_HOME, "checkpoints.jsonl"))


def archive_dir() -> Path:
    return Path(_env.str("REACH_AUDIT_ARCHIVE_DIR", default="") or Path(settings.REACH_HOME, "archive"))
