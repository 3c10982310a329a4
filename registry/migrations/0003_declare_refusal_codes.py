"""Stored `refusal_codes` stay in force, as declared refusals. One that would also match a crash is dropped."""

import re
from typing import Any

from django.db import migrations

USUAL = {"graphql": ["BAD_USER_INPUT", "FORBIDDEN", "NOT_FOUND"], "soap": []}
CATCH_ALL = re.compile(
    r"(?i)|0|-?1|5\d\d|-3260[23]|-32500|-32400|-32000|(\w+:)?(server|receiver)(\.(user|general)exception)?"
    r"|error|exception|fail|failed|failure|false|unknown|unexpected|.*internal.*|.*\*.*"
)


def declare(apps: Any, schema_editor: Any) -> None:
    connectors = apps.get_model("registry", "Connector").objects.using(schema_editor.connection.alias)
    for connector in connectors.filter(type__in=USUAL, stored_config__has_key="refusal_codes"):
        usual = USUAL[connector.type]
        codes = [code for code in connector.stored_config.pop("refusal_codes") if not CATCH_ALL.fullmatch(code.strip())]
        if codes != usual:
            connector.stored_config["refusal_codes"] = codes
        connector.save(update_fields=["stored_config"])
        refusals = [{"tool": "", "code": code, "text": ""} for code in codes if code not in usual]
        if refusals:
            for tool in connector.tools.exclude(floor={}):
                tool.floor["needs"]["refusals"] = tool.floor["wanted"]["refusals"] = refusals
                tool.save(update_fields=["floor"])


class Migration(migrations.Migration):
    dependencies = [("registry", "0002_hold_flagged_tools")]
    operations = [migrations.RunPython(declare, migrations.RunPython.noop)]
