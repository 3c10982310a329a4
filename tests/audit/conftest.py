import io
import json
import uuid

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection

from audit import events
from audit.masking import Masker

REFUND = Masker(subjects={"customer": "body.customer_id"})


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.setenv("REACH_AUDIT_CHECKPOINT_FILE", str(tmp_path / "checkpoints.jsonl"))
    monkeypatch.setenv("REACH_AUDIT_ARCHIVE_DIR", str(tmp_path / "archive"))


def call(params=None, *, reason="", status="succeeded", result=None, **who):
    """Store the events of one call, as the pipeline does. With no status, it has not ended."""
    params = params or {"body": {"customer_id": 42, "amount": 900}}
    same = {"agent": "helpdesk", "connector": "erp", "tool": "erp.refund", "risk": "write", **who}
    same |= {"actor": f"agent:{same['agent']}", "call_id": uuid.uuid4()}
    same["described"] = events.describe(REFUND, params, reason)
    rows = [events.build("call.started", status="running", original=("params", params), **same)]
    if status:
        original = None if result is None else ("result", result)
        rows.append(events.build("call.finished", status=status, duration_ms=12, original=original, **same))
    events.append(rows)
    return same["call_id"]


def reach_audit(*arguments):
    out = io.StringIO(newline="")
    call_command("audit", *map(str, arguments), stdout=out, stderr=io.StringIO())
    return out.getvalue()


def exported(*arguments):
    return [json.loads(line) for line in io.StringIO(reach_audit("export", *arguments))]


def as_owner(statements):
    """What the database's owner can always do: switch the triggers off first."""
    tables = ("audit_event", "audit_seal", "audit_checkpoint", "audit_archive")
    with connection.cursor() as cursor:
        cursor.execute("".join(f"ALTER TABLE {table} DISABLE TRIGGER USER;" for table in tables))
        cursor.execute(statements)
        cursor.execute("".join(f"ALTER TABLE {table} ENABLE TRIGGER USER;" for table in tables))


def person(name, *rights):
    user = User.objects.create_user(name, password="correct horse", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="audit", codename__in=rights))
    return user
