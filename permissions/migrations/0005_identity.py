from typing import Any

from django.db import migrations, models

from audit import crypto, exactjson


def identify_verified_users(apps: Any, schema_editor: Any) -> None:
    sessions = apps.get_model("permissions", "Session").objects.using(schema_editor.connection.alias)
    for session in sessions.filter(claims__isnull=False).iterator():
        claims = exactjson.loads(crypto.decrypt(bytes(session.claims), f"claims:{session.id}"))
        issuer, subject = claims["iss"].rstrip("/"), str(claims.get("sub") or session.user)
        sessions.filter(pk=session.pk).update(issuer=issuer, subject=subject)
    while delegated := list(sessions.filter(issuer="", parent__issuer__gt="").select_related("parent")):
        for session in delegated:
            sessions.filter(pk=session.pk).update(issuer=session.parent.issuer, subject=session.parent.subject)


class Migration(migrations.Migration):
    dependencies = [("permissions", "0004_mark_stored_grants")]
    operations = [
        migrations.AddField("session", "issuer", models.TextField(blank=True, db_default="", default="")),
        migrations.AddField("session", "subject", models.TextField(blank=True, db_default="", default="")),
        migrations.AddField(
            "session", "client", models.TextField(blank=True, db_default="", default="", verbose_name="client")
        ),
        migrations.AddIndex(
            "session", models.Index(fields=["subject"], condition=~models.Q(subject=""), name="sessions_by_person")
        ),
        migrations.RunPython(identify_verified_users, migrations.RunPython.noop),
    ]
