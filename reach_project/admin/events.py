"""The auditor's pages. Nothing here changes an event, and no page counts the log."""

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

import msgspec
from asgiref.sync import sync_to_async
from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db.models import F, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, QueryDict, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from unfold.admin import ModelAdmin

from audit import crypto, exactjson, export, services
from audit.models import Event, FeedToken, Seal
from audit.search import Search, made_at

EVENT_LINKS: list[Callable[[HttpRequest, Event], tuple[str, str] | None]] = []
"""Packages above add functions here. Each may give the event page one (label, url)."""

PAGE = 50
STEPS = 200
PLUMBING = ("indexed", "kept_params", "kept_result")  # Details that say nothing of what happened.
TIMELINES = {"call": "call_id", "session": "session_id", "trace": "trace_id"}


def _page(model_admin: ModelAdmin, request: HttpRequest, name: str, title: str, **context: Any) -> TemplateResponse:
    shared = {**model_admin.admin_site.each_context(request), "opts": model_admin.opts, "title": title}
    return TemplateResponse(request, f"admin/audit/{name}.html", shared | context)


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(exactjson.dumps(value)).decode()


def _event_at(request: HttpRequest, cursor: str) -> Event | None:
    return _event(request.GET[cursor]) if request.GET.get(cursor) else None


def _event(pk: str) -> Event:
    if not (pk.isdecimal() and len(pk) < 19):
        raise Http404
    return get_object_or_404(Event, pk=pk)


def _step(event: Event, before: Event | None) -> dict[str, Any]:
    """What a timeline says of an event. It leaves out what the step before has just said."""
    told = before.details if before and before.call_id == event.call_id else {}
    news = {name: value for name, value in event.details.items() if value not in ("", [], {}, told.get(name))}
    news = {name: value for name, value in news.items() if name not in PLUMBING}
    return {
        "event": event,
        "gap": f"{(event.at - before.at).total_seconds():+,.3f} s" if before else "",
        "news": [(name, new if isinstance(new, str) else exactjson.dumps(new).decode()) for name, new in news.items()],
    }


async def asynchronously(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    # Under ASGI, Django would read a plain iterator into a list before it sent the first byte.
    following = sync_to_async(lambda: next(chunks, None))
    while (chunk := await following()) is not None:
        yield chunk


@admin.register(Event)
class EventAdmin(ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Event | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Event | None = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        def route(pattern: str, view: Callable[..., HttpResponseBase], name: str) -> URLPattern:
            def guarded(request: HttpRequest, **arguments: str) -> Any:
                if not self.has_view_permission(request):
                    raise PermissionDenied
                return view(request, **arguments)

            page: Callable[..., HttpResponseBase] = self.admin_site.admin_view(guarded)
            return path(pattern, page, name=f"audit_event_{name}")

        return [
            route("", self.list_view, "changelist"),
            route("timeline/", self.timeline_view, "timeline"),
            route("export/", self.export_view, "export"),
            route("<object_id>/change/", self.event_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        # The form is posted, because a personal value must become a digest before it may stand in a URL.
        search = Search(request.POST if request.method == "POST" else request.GET)
        events: list[Event] = []
        gaps: list[str] = []
        query = ""
        if search.is_valid():
            query = search.query
            if request.POST.get("export") in export.FORMATS:
                return redirect(f"{reverse('admin:audit_event_export')}?format={request.POST['export']}&{query}")
            if request.method == "POST":
                return redirect(f"{request.path}?{query}" if query else request.path)
            events = search.page(PAGE + 1, _event_at(request, "before"))
            gaps = search.gaps()
        made = made_at(events) if search.cleaned_data.get("calls") else {}
        zone = timezone.get_current_timezone_name()
        search["since"].label, search["until"].label = _("From (%s)") % zone, _("Before (%s)") % zone
        hints = {
            "since": "2027-01-31 09:00",
            "until": "2027-04-01",
            "tool": "erp.refund",
            "status": "failed",
            "type": "call.finished",
            "actor": "staff:ana",
            "subject": "customer:42",
            "value": _("Email, phone, card…"),
        }
        for name, hint in hints.items():
            search.fields[name].widget.attrs["placeholder"] = hint
        return _page(
            self,
            request,
            "events",
            _("Events"),
            search=search,
            query=query,
            events=events[:PAGE],
            rows=[(event, made.get(event.call_id)) for event in events[:PAGE]],
            gaps=gaps,
            older=events[PAGE - 1].pk if len(events) > PAGE else None,
            may_export=request.user.has_perm("audit.export_event"),
        )

    def export_view(self, request: HttpRequest) -> HttpResponseBase:
        if not request.user.has_perm("audit.export_event"):
            raise PermissionDenied
        search, format = Search(request.GET), request.GET.get("format", "jsonl")
        if not search.is_valid() or format not in export.FORMATS:
            return redirect(f"{reverse('admin:audit_event_changelist')}?{request.GET.urlencode()}")
        results = f"{reverse('admin:audit_event_changelist')}?{search.query}"
        try:
            result = export.export(search, format, by=request.user)
        except export.Refused as exc:
            self.message_user(request, str(exc), messages.ERROR)
            return redirect(results)
        if result.gaps and not result.count:  # An empty file has no line that could say why it may be wrong.
            return redirect(results)
        return StreamingHttpResponse(
            asynchronously(result.chunks) if isinstance(request, ASGIRequest) else result.chunks,
            content_type=export.FORMATS[format],
            headers={"Content-Disposition": f'attachment; filename="events-{timezone.now():%Y%m%dT%H%M%SZ}.{format}"'},
        )

    def event_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        event, revealed, refusal = _event(object_id), {}, ""
        if request.method == "POST":
            try:
                revealed = services.reveal(event, by=request.user, reason=request.POST.get("reason", ""))
            except (services.RevealRefused, crypto.WrongKey) as exc:
                refusal = str(exc)
        timeline = reverse("admin:audit_event_timeline")
        labels = {"call": _("Call timeline"), "session": _("Session timeline"), "trace": _("Trace timeline")}
        links = [
            (labels[name], f"{timeline}?{urlencode({name: value})}")
            for name, column in TIMELINES.items()
            if (value := getattr(event, column))
        ]
        shown = [field for field in Event._meta.fields if field.name not in ("id", "at", "digests", "data")]
        return _page(
            self,
            request,
            "event",
            str(event),
            original=event,
            event=event,
            seal=Seal.objects.filter(event=event).first(),
            facts=[(field.verbose_name, value) for field in shown if (value := getattr(event, field.name))],
            details=[(name, _pretty(value)) for name, value in event.details.items() if value not in ("", [])],
            links=[*links, *filter(None, (link(request, event) for link in EVENT_LINKS))],
            damage=services.damage_to_originals(event),
            has_originals=services.originals_of(event).exists(),
            may_reveal=services.may_reveal(request.user),
            revealed=[(kind, _pretty(value)) for kind, value in revealed.items()],
            refusal=refusal,
        )

    def timeline_view(self, request: HttpRequest) -> HttpResponse:
        name = next((name for name in TIMELINES if request.GET.get(name, "").strip()), None)
        if name is None:
            return redirect("admin:audit_event_changelist")
        query = urlencode({name: request.GET[name]})
        search, after = Search(QueryDict(query)), _event_at(request, "after")
        found = search.events() if search.is_valid() else Event.objects.none()
        # Sorted by an expression, or the planner might walk the whole log in id order to find a few steps.
        events = list(found.filter(pk__gt=after.pk if after else 0).order_by(F("pk") + 0)[: STEPS + 1])
        steps = [_step(event, before) for before, event in pairwise([after, *events[:STEPS]]) if event]
        titles = {
            "call": _("Timeline of call %s"),
            "session": _("Timeline of session %s"),
            "trace": _("Timeline of trace %s"),
        }
        later = events[STEPS - 1].pk if len(events) > STEPS else None
        title = titles[name] % request.GET[name]
        return _page(self, request, "timeline", title, steps=steps, query=query, later=later)


class TokenForm(forms.ModelForm[FeedToken]):
    class Meta:
        model = FeedToken
        fields = ["name"]


@admin.register(FeedToken)
class FeedTokenAdmin(ModelAdmin):
    list_display = ["name", "created", "last_used"]
    fields = ["name", "created", "last_used"]
    readonly_fields = ["created", "last_used"]

    @admin.display(description=gettext_lazy("created"), ordering="created_at")
    def created(self, token: FeedToken) -> str:
        return f"{timezone.localtime(token.created_at):%Y-%m-%d %H:%M %Z}"

    @admin.display(description=gettext_lazy("last used"), ordering="last_used_at")
    def last_used(self, token: FeedToken) -> str:
        return f"{timezone.localtime(token.last_used_at):%Y-%m-%d %H:%M %Z}" if token.last_used_at else _("Never")

    def has_change_permission(self, request: HttpRequest, obj: FeedToken | None = None) -> bool:
        return False

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = TokenForm(request.POST if request.method == "POST" else None)
        token = services.issue_token(form.cleaned_data["name"], by=request.user) if form.is_valid() else None
        feed = f"{settings.REACH_PUBLIC_URL}/audit/feed"
        return _page(self, request, "token", _("New SIEM token"), form=form, token=token, feed=feed)

    def delete_model(self, request: HttpRequest, obj: FeedToken) -> None:
        services.revoke_token(obj, by=request.user)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[FeedToken]) -> None:
        for token in queryset:
            services.revoke_token(token, by=request.user)
