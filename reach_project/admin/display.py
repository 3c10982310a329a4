"""The parts of a page, as data. All text in them is escaped when it is shown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest
from typing import Any, Literal
from urllib.parse import urlencode

import msgspec
from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import exactjson
from registry.adapters.base import ToolSpec
from registry.models import Tool

Tone = Literal["", "good", "warn", "bad"]
RISK_TONES: dict[str, Tone] = {"read": "good", "write": "warn", "high": "bad"}


@dataclass
class Button:
    label: str
    url: str
    post: bool = False  # It acts at once.
    style: Literal["", "primary", "danger"] = ""
    form: str = ""  # The id of a form on the page. The button posts that form to `url`, so nothing typed is lost.


@dataclass
class Notice:
    text: str
    button: Button | None = None
    tone: Tone = "warn"


@dataclass
class Pager:
    text: str
    links: list[Button]


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    empty: str = ""  # What to say with no rows. Without it, an empty table is left out.
    button: Button | None = None
    pagers: Sequence[Pager] = ()

    def labelled_rows(self) -> list[list[tuple[str, Any]]]:
        """Each cell with its column's title, which a phone shows above the cell."""
        return [list(zip_longest(self.columns, row, fillvalue="")) for row in self.rows]


@dataclass
class Detail:
    """A page about one thing."""

    title: str
    summary: str = ""
    badges: list[str] = field(default_factory=list)
    buttons: list[Button] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    properties: list[tuple[str, Any]] = field(default_factory=list)  # Those with no value are left out.
    links: list[Button] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def url(target: Model | type[Model], page: str = "", **query: object) -> str:
    """The address of a row's page or a model's list, or of another of their pages."""
    name = f"admin:{target._meta.app_label}_{target._meta.model_name}"
    if isinstance(target, Model):
        found = reverse(f"{name}_{page or 'change'}", args=[target.pk])
    else:
        found = reverse(f"{name}_{page or 'changelist'}")
    return f"{found}?{urlencode(query)}" if query else found


def paged(request: HttpRequest, items: Any, size: int, what: str, key: str = "page") -> tuple[list[Any], list[Pager]]:
    """The part of a list or a queryset that the query string asks for, and a pager if there is more."""
    page = Paginator(items, size).get_page(request.GET.get(key))
    steps = [(_("Previous"), -1, page.has_previous()), (_("Next"), 1, page.has_next())]
    links = [
        Button(label, f"?{urlencode(request.GET.dict() | {key: page.number + step})}")
        for label, step, there in steps
        if there
    ]
    span = {"what": what, "first": f"{page.start_index():,}", "last": f"{page.end_index():,}"}
    text = _("%(what)s %(first)s–%(last)s of %(all)s") % {**span, "all": f"{page.paginator.count:,}"}
    return list(page), [Pager(text, links)] if links else []


def anchor(address: str, text: object) -> str:
    return format_html('<a class="reach-link" href="{}">{}</a>', address, text)


def link(row: Model, text: object = None) -> str:
    return anchor(url(row), row if text is None else text)


def listed(items: Iterable[object]) -> str:
    return format_html_join(", ", "{}", ([item] for item in items))


def badge(text: object, tone: Tone = "") -> str:
    return format_html('<span class="reach-badge" data-tone="{}">{}</span>', tone, text)


@admin.display(description=gettext_lazy("risk"), ordering="risk")
def risk_badge(tool: Tool) -> str:
    return badge(_("removed")) if tool.removed else badge(tool.get_risk_display(), RISK_TONES[tool.risk])


def code(text: object) -> str:
    return format_html('<code class="reach-code">{}</code>', text) if text else ""


@admin.display(description=gettext_lazy("operation"), ordering="path")
def operation(tool: Tool | ToolSpec) -> str:
    return code(f"{tool.method} {tool.path}".strip())


def pretty(value: Any) -> str:
    return msgspec.json.format(exactjson.dumps(value)).decode()


def when(moment: datetime | None) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}" if moment else ""


def column(title: Any, attribute: str, show: Callable[[Any], str] = str) -> Any:
    """A list's column that shows one field or annotation, and sorts by it."""
    return admin.display(lambda row: show(getattr(row, attribute)), description=title, ordering=attribute)
