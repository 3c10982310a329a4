"""SQL parameters now have one form, so the digests by which a repeat of a stored call is known are made again.

Otherwise a write whose outcome is unknown could be sent twice. The stored request, and what was approved, do not change.
"""

from typing import Any

from django.db import migrations

from audit import crypto, exactjson
from registry import adapters, paths


def digest_normal_forms(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    calls = apps.get_model("gateway", "Call").objects.using(database)
    keys = apps.get_model("gateway", "Key").objects.using(database)
    tools = apps.get_model("registry", "Tool").objects.using(database).filter(connector__type="sql")
    by_name = {tool.name: tool for tool in tools.exclude(version=None).select_related("version")}
    stored = calls.filter(tool__in=by_name, request__isnull=False, fingerprint__isnull=False)
    for call in stored.defer("outcome", "facts").iterator():
        tool = by_name[call.tool]
        request = exactjson.loads(crypto.decrypt(bytes(call.request), f"call.request:{call.id}"))["request"]
        old = request.get("params") or {}
        new = adapters.load("sql").normalise(exactjson.loads(tool.version.spec)["operation"], old)
        if new == old:
            continue
        calls.filter(pk=call.pk).update(fingerprint=_digest(call, "fingerprint", new))
        fields = tool.stored_settings.get("idempotency", {}).get("fields", ())
        before, after = (_digest(call, "derived", [paths.values(each, path) for path in fields]) for each in (old, new))
        if not keys.filter(digest=after).exists():
            keys.filter(digest=before).update(digest=after)


def _digest(call: Any, kind: str, value: Any) -> str:
    environment = call.system.partition("@")[2] or "production"
    scope = [call.agent_id, call.user, call.tenant, environment, call.tool]
    return crypto.digest(f"call.{kind}", exactjson.canonical([*scope, value]))


class Migration(migrations.Migration):
    dependencies = [("gateway", "0003_unproven_failures"), ("registry", "0001_initial")]
    operations = [migrations.RunPython(digest_normal_forms, migrations.RunPython.noop)]
