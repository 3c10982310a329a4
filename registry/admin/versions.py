"""Schema versions, to read."""

import msgspec
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _

from audit import exactjson
from registry import importing
from registry.admin import parameters
from registry.admin.pages import SheetPages
from registry.admin.sheets import Sheet, Table, badge, code, link, when
from registry.models import SchemaVersion


@admin.register(SchemaVersion)
class VersionPages(SheetPages):
    list_display = ["tool", "number", "created_at"]
    search_fields = ["tool__name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[SchemaVersion]:
        return super().get_queryset(request).select_related("tool").defer("spec")

    def sheet(self, request: HttpRequest, row: SchemaVersion) -> Sheet:
        spec = importing.spec_of(row.spec)
        state = badge(_("current"), "good") if row.tool.version_id == row.pk else badge(_("replaced"))
        sheet = Sheet(f"{row.tool} {row}", spec.description, [state])
        sheet.facts = [
            (_("Tool"), link(row.tool)),
            (_("Operation"), code(f"{spec.method} {spec.path}".strip())),
            (_("Imported at"), when(row.created_at)),
            (_("Digest"), code(row.digest)),
        ]
        whole = msgspec.json.format(exactjson.dumps(spec)).decode()
        sheet.tables = [parameters.table(spec.input_schema), Table(_("As stored"), [], [[code(whole)]])]
        return sheet
