import re
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timeuntil
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from approvals import display, subjects
from approvals.changes import Change
from approvals.models import Approval
from audit import exactjson

register = template.Library()
register.filter("visible", display.visible)

# Why the gateway holds a call, as it stores that. A sentence that is not here is shown as it is.
_REASONS = (
    gettext_noop("The tool's risk is high."),
    gettext_noop("Every write on this connector needs approval."),
    gettext_noop("The user must confirm it."),
    gettext_noop("It is a to-do card, which a person answers."),
    gettext_noop("It may replace a file."),
    gettext_noop("Its parameters do not fit the tool's mapping."),
    gettext_noop(
        "The agent has read text that outsiders can write, and private data, and this call can reach outsiders."
    ),
    gettext_noop("The agent has read text that outsiders can write, and this call can show stored data to outsiders."),
    gettext_noop("This call contains a password, key or token that the agent was given by an earlier call."),
)
_CONDITION = re.compile(r"The role (?P<role>\S+) needs approval when (?P<condition>.*)\.", re.DOTALL)
_BUDGET = re.compile(r"It would pass the budget of the role (\S+)\.")


@register.filter
def title_of(approval: Approval) -> str:
    """The title in the reader's language. What is stored is English."""
    subject = subjects.of(approval)
    return subject.wording(approval.terms)[0] if isinstance(subject, Change) else approval.title


@register.filter
def why_held(approval: Approval) -> str:
    if isinstance(subject := subjects.of(approval), Change):
        return subject.wording(approval.terms)[1]
    if found := _CONDITION.fullmatch(approval.why):
        return _("The role %(role)s needs approval when %(condition)s.") % found.groupdict()
    if found := _BUDGET.fullmatch(approval.why):
        return _("It would pass the budget of the role %s.") % found[1]
    return reason(approval.why)


@register.filter
def reason(why: str) -> str:
    return _(why) if why in _REASONS else why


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
