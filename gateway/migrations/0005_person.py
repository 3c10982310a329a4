"""A verified user's calls now belong to their issuer and subject, so the stored ones are given their person.

Otherwise they could not be polled, and a repeat of one would be sent again. What was approved does not change.
"""

from pathlib import Path
from typing import Any

from django.db import migrations, models

from audit import crypto
from registry.secrets import digest_of

FUNCTIONS = Path(__file__).parent / "sql" / "0005_person.sql"


def give_calls_their_person(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    sessions = apps.get_model("permissions", "Session").objects.using(database).exclude(issuer="")
    calls = apps.get_model("gateway", "Call").objects.using(database)
    keys = apps.get_model("gateway", "Key").objects.using(database)
    people = {
        pk: digest_of([issuer, subject]) for pk, issuer, subject in sessions.values_list("pk", "issuer", "subject")
    }
    theirs = calls.filter(session_id__in=sessions.values("pk"))
    for pk, session_id, fingerprint in theirs.values_list("pk", "session_id", "fingerprint").iterator():
        person = people[session_id]
        calls.filter(pk=pk).update(person=person, fingerprint=fingerprint and _personal(person, fingerprint))
        # The old rows stay, since a spent challenge code is among them and is not keyed by person.
        keys.bulk_create(
            keys.model(digest=_personal(person, key.digest), call_id=pk, derived=key.derived)
            for key in keys.filter(call_id=pk)
        )


def _personal(person: str, digest: str) -> str:
    return crypto.digest("call.person", f"{person} {digest}".encode())


class Migration(migrations.Migration):
    dependencies = [("gateway", "0004_sql_fingerprints"), ("permissions", "0005_identity")]
    operations = [
        migrations.AddField(model_name="call", name="person", field=models.CharField(db_default="", max_length=64)),
        migrations.RunSQL([FUNCTIONS.read_text()]),
        migrations.RunPython(give_calls_their_person, migrations.RunPython.noop),
    ]
