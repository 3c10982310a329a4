"""Log lines that hold no secret and no personal data, whichever library wrote them."""

import copy
import json
import logging
import re
import traceback
from datetime import UTC, datetime
from typing import Any

URL = re.compile(r"\b[a-z][a-z0-9+.-]{0,30}://\S+", re.IGNORECASE)
# Libraries attach requests and arguments to their records, so only these extras are written.
FIELDS = ("call_id", "trace_id", "tool", "status", "code")


def describe(error: BaseException) -> str:
    """The type and stack of an exception and its causes. Messages are left out, since they quote values."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return "\nwhich led to\n".join(
        "".join(traceback.format_tb(link.__traceback__)) + f"{type(link).__module__}.{type(link).__qualname__}"
        for link in reversed(chain)
    )


def _without_values(argument: object) -> object:
    return type(argument).__name__ if isinstance(argument, BaseException) else argument


class SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record = copy.copy(record)
        error = record.exc_info[1] if record.exc_info else None
        record.exc_info = record.exc_text = None
        record.msg = _without_values(record.msg)
        if isinstance(record.args, tuple):
            record.args = tuple(map(_without_values, record.args))
        if error is not None and record.name.startswith(("celery", "asyncio")):
            # These two write the exception's text, and a task's arguments, into the message itself.
            task = record.args.get("name", "") if isinstance(record.args, dict) else ""
            record.msg, record.args = f"Unexpected error in {task or record.funcName}", None
        return self.write(record, URL.sub("<url>", super().format(record)), error)

    def write(self, record: logging.LogRecord, text: str, error: BaseException | None) -> str:
        return text if error is None else f"{text}\n{describe(error)}"


class JSONFormatter(SafeFormatter):
    def write(self, record: logging.LogRecord, text: str, error: BaseException | None) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": text,
        }
        if record.name.startswith("gateway."):
            line |= {name: getattr(record, name) for name in FIELDS if hasattr(record, name)}
        return json.dumps(line if error is None else line | {"exception": describe(error)})


def configuration(level: str, form: str) -> dict[str, Any]:
    # These libraries log addresses, queries, bodies or tokens, so no log level turns them on.
    clients = ("a2a", "aiobotocore", "aiohttp", "apprise", "botocore", "fsspec", "httpcore", "httpx", "s3fs", "urllib3")
    silent = (*clients, "oauthlib", "pgmq", "uvicorn.access", "django.db.backends")
    quiet = ("celery", "kombu", "amqp", "uvicorn", "asyncio", "psycopg", "opentelemetry")
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {
            "text": {"()": SafeFormatter, "format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
            "json": {"()": JSONFormatter},
        },
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": form}},
        "root": {"handlers": ["stderr"], "level": level},
        "loggers": {
            "django": {"handlers": [], "level": "WARNING"},
            "django.request": {"level": "ERROR"},
            "opentelemetry.util.re": {"level": "CRITICAL"},  # It quotes a collector's header that it cannot read.
            **{name: {"level": "WARNING"} for name in quiet},
            **{name: {"level": "CRITICAL"} for name in silent},
        },
    }
