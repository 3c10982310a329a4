from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timeuntil
from django.utils.translation import gettext as _

from approvals import display
from audit import exactjson

register = template.Library()
register.filter("visible", display.visible)


@register.filter
def folded(text: str, shown: int = display.LONG) -> str:
    """All of a text. The end of a long one is behind a line that says how much is there."""
    if len(text) <= shown:
        return display.visible(text)
    more = _("Show the other %s characters") % f"{len(text) - shown:,}"
    start, rest = display.visible(text[:shown]), display.visible(text[shown:])
    return format_html("{}<details><summary>{}</summary>{}</details>", start, more, rest)


@register.filter
def moment(at: datetime) -> str:
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M %Z}"


@register.filter
def time_left(until: datetime) -> str:
    return timeuntil(until) if until - timezone.now() >= timedelta(minutes=1) else _("under a minute")


@register.inclusion_tag("admin/approvals/table.html")
def values(data: dict[str, Any] | None) -> dict[str, Any]:
    table = display.table(data or {})
    return {"table": table, "whole": exactjson.dumps(data).decode() if table.more else ""}
