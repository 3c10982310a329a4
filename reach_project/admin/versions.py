"""Schema versions, each with how it differs from the one before."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _

from reach_project.admin import changes, parameters
from reach_project.admin.base import BaseAdmin
from reach_project.admin.display import Button, Detail, Table, badge, code, link, operation, pretty, url, when
from registry import differences, importing, lifecycle, visibility
from registry.models import SchemaVersion, Tool


def version_badge(tool: Tool, version: SchemaVersion) -> str:
    if version.pk == tool.version_id:
        return badge(_("current"), "good")
    return badge(_("waiting"), "warn") if version.pk == tool.next_version_id else badge(_("not in use"))


@admin.register(SchemaVersion)
class VersionAdmin(BaseAdmin):
    list_display = ["tool", "number", "created_at"]
    search_fields = ["tool__name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[SchemaVersion]:
        return super().get_queryset(request).select_related("tool").defer("spec")

    def detail(self, request: HttpRequest, row: SchemaVersion) -> Detail:
        spec = importing.spec_of(row.spec)
        tool = row.tool
        detail = Detail(f"{tool} {row}", spec.description, [version_badge(tool, row)])
        if visibility.may(request.user, "change", Tool):
            if row.pk == tool.next_version_id:
                detail.buttons = [Button(_("Review"), url(tool, "review"), style="primary")]
            elif not lifecycle.why_not_restore(row):
                older = tool.version is not None and row.number < tool.version.number
                label = _("Roll back to it…") if older else _("Make it current…")
                detail.buttons = [Button(label, url(tool, "restore", version=row.number))]
        detail.properties = [
            (_("Tool"), link(row.tool)),
            (_("Operation"), operation(spec)),
            (_("Imported at"), when(row.created_at)),
            (_("Digest"), code(row.digest)),
        ]
        detail.tables = [parameters.table(spec.input_schema), Table(_("As stored"), [], [[code(pretty(spec))]])]
        if before := tool.versions.filter(number=row.number - 1).first():
            found = differences.between(importing.spec_of(before.spec), spec)
            detail.tables.insert(0, changes.table(_("Difference from %s") % before, {tool.name: found}))
        return detail
