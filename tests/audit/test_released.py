"""What the last release wrote still verifies and restores."""

import json
import shlex

import pytest

from tests.stack import Stack

pytestmark = pytest.mark.slow

WRITE = """
import uuid
from django.utils import timezone
from audit import chain, events, retention
from audit.masking import Masker

def call(params):
    described = events.describe(Masker(subjects={"orders": "id"}), params)
    same = {"actor": "agent:helpdesk", "call_id": uuid.uuid4(), "tool": "erp.refund", "described": described}
    rows = [events.build("call.started", status="running", **same)]
    rows.append(events.build("call.finished", status="succeeded", **same))
    events.keep(rows[0], "params", params)
    events.keep(rows[1], "result", {"ok": True})
    events.append(rows)

call({"id": 6})
chain.seal()
retention.archive(timezone.now(), by="operator")
call({"id": 7, "note": "退款"})
call({"order_id": 7})
"""


def test_exports_archives_backups_and_logs_of_the_last_release_verify_and_restore(released, tmp_path):
    old = {"PYTHONPATH": str(released)}
    with Stack() as upgraded, Stack() as restored:
        upgraded.run("migrate", env=old)
        upgraded.run("shell", "-c", WRITE, env=old)
        exported = upgraded.run("audit", "export", env=old).stdout
        assert '"indexed"' not in exported and "kept_params" not in exported  # So the old code wrote it.
        upgraded.run("backup", tmp_path / "backup", env=old)  # Its last events are not sealed yet.

        (archive,) = (upgraded.home / "archive").iterdir()
        assert "None is missing" in upgraded.run("audit", "verify", archive).stdout
        assert "None is missing" in upgraded.run("audit", "verify", "-", input=exported).stdout

        keys = shlex.split(upgraded.run("keys", "export").stdout)
        restored.env |= dict(line.split("=", 1) for line in keys)
        restored.run("restore", tmp_path / "backup")
        upgraded.run("migrate")
        for stack in (upgraded, restored):
            found = stack.run("audit", "export", "--calls", "--subject", "orders:7")  # It verifies the log first.
            assert json.loads(found.stdout)["params"] == {"id": 7, "note": "退款"}
            assert "before ids became searchable" in found.stderr

        # An auditor who has not upgraded can check a new export.
        assert upgraded.run("audit", "verify", "-", input=found.stdout, env=old).stdout.startswith("OK: 1 event")
