"""The one way to make and store an event.

`describe` and `build` touch no database. The SQL function `audit_append(jsonb)` stores an array of built rows.
"""

import hashlib
import time
from binascii import b2a_base64
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import starmap
from typing import Any
from uuid import UUID

from django.db import connection

from audit import conf, crypto, digests, exactjson, ids
from audit.kinds import SECRET
from audit.masking import DEFAULT, MAX_FOUND, Masker, Pass

Row = dict[str, Any]

COLUMNS = (
    "at",
    "type",
    "actor",
    "call_id",
    "session_id",
    "agent",
    "user",
    "tenant",
    "connector",
    "tool",
    "risk",
    "status",
    "trace_id",
    "digests",
)
MAX_SUBJECTS = 10_000
KEPT_DIGITS = 32  # Of the SHA-256 of an encrypted original.
_RESERVED = frozenset((*COLUMNS, "seq", "proof", "indexed", "kept_params", "kept_result"))
_MAX_COLUMN = 256


def describe(
    masker: Masker,
    params: Any,
    reason: str = "",
    context: Any = None,
    finder: ids.Finder = ids.ANY_TOOL,
    *,
    refused: bool = False,
) -> dict[str, Any]:
    """The masked, JSON-ready part that all events of one call share.

    `cut` is set when some of it was left out, and `indexed` is false when a search could miss one of its values.
    """
    masking = Pass()
    doubted = masker.when_refused if refused else None
    masking.learn(params, masker.root, doubted)
    if reason:
        masking.learn(reason)
    if context:
        masking.learn(context, masker.root.elsewhere)
    found = finder.find(params, [text for text, kind in masking.found.items() if kind == SECRET])
    subjects = list(dict.fromkeys(masker.subjects(params)))
    indexed = found.complete and len(masking.found) < MAX_FOUND and len(subjects) <= MAX_SUBJECTS
    # `indexed` must be the first key: `NOT_INDEXED` and `PARTLY_INDEXED` match the start of the stored JSON.
    described = {"indexed": indexed, "params": masking.show(params, masker.root, doubted)}
    described["reason"] = masking.show(reason) if reason else ""
    if context:
        described["context"] = masking.show(context, masker.root.elsewhere)
    # Secrets get no digest, or the search box would confirm a guessed password.
    searchable: set[int] = set()
    for text, kind in masking.found.items():
        if kind != SECRET:
            searchable |= digests.of_masked(text, kind)
    searchable.update(starmap(digests.of_subject, found.ids.union(subjects[:MAX_SUBJECTS])))
    described["digests"] = sorted(searchable)
    if masking.cut or len(subjects) > MAX_SUBJECTS:
        described["cut"] = True
    return described


def build(
    type: str,
    *,
    actor: str,
    call_id: UUID | str | None = None,
    session_id: UUID | str | int | None = None,
    agent: str = "",
    user: str = "",
    tenant: str = "",
    connector: str = "",
    tool: str = "",
    risk: str = "",
    status: str = "",
    trace_id: str = "",
    described: Mapping[str, Any] | None = None,
    original: tuple[str, Any] | None = None,
    **details: Any,
) -> Row:
    """One JSON-ready row, timed now. Details are stored as given, so mask their free text first; None is left out.

    `original` is `params` or `result`, and a value to keep encrypted. Once a call is enough: a reveal shows those of
    all its events. The event has the original's digest, so the signed log shows when that is altered or deleted.

    The row carries a keyed digest of itself. Change NO field afterwards, in Python or in SQL: the sealer would report
    the event as tampered with. Build another row instead.
    """
    if not _RESERVED.isdisjoint(details):
        raise ValueError(f"An event's details cannot be named {sorted(_RESERVED.intersection(details))}.")
    data = dict(described or ())
    for name, value in details.items():
        if value is not None:
            data[name] = value
    row = {
        "at": _now(),
        "type": type,
        "actor": _column(actor),
        "call_id": None if call_id is None else str(call_id).lower(),
        "session_id": None if session_id is None else str(session_id),
        **_names(agent, user, tenant, connector, tool, risk, status),
        "trace_id": _column(trace_id),
        "digests": data.pop("digests", []),
    }
    if original:
        kind, value = original
        blob = _encrypted(kind, value, row)
        data[f"kept_{kind}"] = hashlib.sha256(blob).hexdigest()[:KEPT_DIGITS]
    # The details are stored as text, because jsonb would reorder keys and respell numbers in the signed bytes.
    text = exactjson.dumps(data).decode()
    row["mac"] = mac(body(row, text))
    row["data"] = text
    if original:
        row[f"original_{kind}"] = b2a_base64(blob, newline=False).decode()
    return row


def _encrypted(kind: str, value: Any, row: Row) -> bytes:
    plain = exactjson.dumps(value)
    if kind == "result" and len(plain) > conf.RESULT_BYTES:
        start = plain[: conf.RESULT_BYTES].decode(errors="ignore")
        plain = exactjson.dumps({"cut": True, "bytes": len(plain), "start": start})
    return crypto.encrypt(plain, original_context(kind, row["call_id"], row["at"]))


def size_of(event: Row) -> int:
    """Roughly how many bytes a built row takes, without encoding it."""
    originals = len(event.get("original_params", "")) + len(event.get("original_result", ""))
    return len(event["data"]) + 16 * len(event["digests"]) + originals


def append(rows: Sequence[Row]) -> None:
    """Store built rows, in order, in the current transaction."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT audit_append(%s::jsonb)", [exactjson.dumps(rows).decode()])


def record(type: str, *, actor: Any, **same: Any) -> None:
    """Store one event in the current transaction. Takes what `build` takes, and a Django user as the actor."""
    append([build(type, actor=actor_of(actor), **same)])


def changed(
    type: str, *, actor: Any, name: str, before: Mapping[str, Any] | None, after: Mapping[str, Any] | None, **same: Any
) -> None:
    """Record the fields of a configuration object that differ, or nothing. None stands for "did not exist"."""
    if before is not None and after is not None:
        differing = [key for key in {**before, **after} if before.get(key) != after.get(key)]
        if not differing:
            return
        before, after = ({key: side.get(key) for key in differing} for side in (before, after))
    elif before is after:
        return
    record(
        type,
        actor=actor,
        name=name,
        before=DEFAULT.without_secrets(before),
        after=DEFAULT.without_secrets(after),
        **same,
    )


def actor_of(who: Any) -> str:
    """`staff:USERNAME` for a Django user. A string (`agent:NAME`, `operator`, `system`) stands for itself."""
    return who if isinstance(who, str) else f"staff:{who.get_username()}"


def body(columns: Mapping[str, Any], data: str) -> bytes:
    """An event as one JSON object: its columns, then its details."""
    head = exactjson.dumps(columns)
    return head if data == "{}" else b"%b,%b" % (head[:-1], data.encode().removeprefix(b"{"))


def mac(event_body: bytes) -> str:
    """Vouches for an event between its commit and its sealing."""
    return crypto.digest("audit.event", event_body)[:32]


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _now() -> str:
    second, micro = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{_spelt(second)}.{micro:06}Z"


@lru_cache(maxsize=1)
def _spelt(second: int) -> str:
    return timestamp(datetime.fromtimestamp(second, UTC))[:19]


def original_context(kind: str, call_id: UUID | str | None, at: str) -> str:
    return f"audit.{kind}:{call_id}:{at}"


@lru_cache(maxsize=4096)
def _names(*names: str) -> Row:
    return dict(
        zip(("agent", "user", "tenant", "connector", "tool", "risk", "status"), map(_column, names), strict=True)
    )


def _column(text: str | None) -> str:
    # An agent chooses some of these. PostgreSQL stores no NUL and indexes no long value.
    return text[:_MAX_COLUMN].replace("\0", "\ufffd") if text else ""
