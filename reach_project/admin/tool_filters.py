"""The filters of the list of tools."""

from typing import Any

from django.db.models import F, Func, QuerySet, TextField
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.contrib.filters.admin import TextFilter

from reach_project.admin.base import Choice
from registry import approval_requirements, visibility
from registry.models import RISKS, Tool
from registry.settings import DANGEROUS_TAGS

TAG_CHOICES = [(tag, tag) for tag in sorted(DANGEROUS_TAGS)]


def suspects(tools: QuerySet[Tool]) -> dict[int, str]:
    """By id, the flag of each tool that is held until staff classify it."""
    held = approval_requirements.held_until_classified(tools).prefetch_related("connector")
    return {tool.pk: approval_requirements.flag(tool) for tool in held.order_by()}


def _values_in_use(request: HttpRequest, value: Any) -> list[tuple[str, str]]:
    tools = visibility.visible(request.user, Tool)
    if name := request.GET.get("connector"):
        tools = tools.filter(connector__name=name)
    found = tools.annotate(value=value).order_by().values_list("value", flat=True).distinct()
    return [(each, each) for each in sorted(found) if each]


class ByTag(Choice):
    title, parameter_name = _("tag"), "tag"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return _values_in_use(request, Func("tags", function="jsonb_array_elements_text", output_field=TextField()))

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return queryset.filter(tags__contains=[value])


class ByMethod(Choice):
    title, parameter_name = _("method"), "method"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return _values_in_use(request, F("method"))


class ByRisk(Choice):
    title, parameter_name = _("risk"), "risk"
    options = [*RISKS, ("waiting", _("a downgrade waits"))]

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return approval_requirements.waiting(queryset) if value == "waiting" else super().narrow(queryset, value)


class ByPath(TextFilter):
    title, parameter_name = _("part of the path"), "path"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(path__icontains=self.value()) if self.value() else queryset


class ByLooks(Choice):
    title, parameter_name = _("what it looks like"), "looks"
    options = [("any", _("anything dangerous")), *TAG_CHOICES]

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return queryset.filter(pk__in=[pk for pk, tag in suspects(queryset).items() if value in ("any", tag)])
