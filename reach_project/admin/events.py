"""The auditor's pages. Nothing here changes an event, and no page counts the log."""

from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.db.models import F
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from audit import chain, crypto, exactjson, export, proofs, services
from audit.models import Event, Seal
from audit.search import Search, made_at
from permissions.models import Session
from reach_project.admin import explain, grant_history, grants, stories
from reach_project.admin.base import BaseAdmin, address, route
from reach_project.admin.display import Button, pretty, url
from reach_project.admin.downloads import download
from reach_project.admin.event_filters import EventFilters

PAGE = 50
STEPS = 200
INTERNAL = ("indexed", "kept_params", "kept_result")  # Details that say nothing of what happened.
TIMELINES = {"call": "call_id", "session": "session_id", "trace": "trace_id"}


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else pretty(value)


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else exactjson.dumps(value).decode()
    return Truncator(text).chars(400)


def _step(request: HttpRequest, event: Event, before: Event | None) -> dict[str, Any]:
    """What a timeline says of an event. It leaves out what the step before has just said."""
    told = before.details if before and before.call_id == event.call_id else {}
    news = {name: value for name, value in event.details.items() if value not in ("", [], {}, told.get(name))}
    news = {name: value for name, value in news.items() if name not in INTERNAL}
    return {
        "event": event,
        "gap": f"{(event.at - before.at).total_seconds():+,.3f} s" if before else "",
        "news": [(name, stories.detail_link(request, name, new) or _brief(new)) for name, new in news.items()],
    }


def _story(request: HttpRequest, event: Event, *, of_call: bool = True) -> list[Button]:
    """The pages of the event's call, or else the page of its session."""
    if event.call_id and of_call:
        return stories.links(request, event.call_id)
    session = address(request, Session, event.session_id)
    return [Button(_("Session"), session)] if session else []


def _links(request: HttpRequest, event: Event) -> list[Button]:
    links = _story(request, event)
    for name, label in {"session": _("Session timeline"), "trace": _("Trace timeline")}.items():
        if value := getattr(event, TIMELINES[name]):
            links.append(Button(label, url(Event, "timeline", **{name: value})))
    if why := explain.url_for(request, event):
        links.append(Button(_("Why?"), why))
    if granting := grants.url_to_grant(request, event):
        links.append(Button(_("Grant this"), granting))
    return links


@admin.register(Event)
class EventAdmin(BaseAdmin):
    def _cursor(self, request: HttpRequest, name: str) -> Event | None:
        """The event at which the query string says that the page begins."""
        if not request.GET.get(name):
            return None
        event: Event | None = self.get_object(request, request.GET[name])
        if event is None:
            raise Http404
        return event

    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        # The form is posted, because a personal value must become a digest before it may stand in a URL.
        search = EventFilters(request.POST if request.method == "POST" else request.GET)
        events: list[Event] = []
        gaps: list[str] = []
        query = ""
        if search.is_valid():
            query = search.query
            if request.POST.get("export") in export.FORMATS:
                return redirect(f"{url(Event, 'export')}?format={request.POST['export']}&{query}")
            if request.method == "POST":
                return redirect(f"{request.path}?{query}" if query else request.path)
            events = search.page(PAGE + 1, self._cursor(request, "before"))
            gaps = search.gaps()
        made = made_at(events) if search.cleaned_data.get("calls") else {}
        return self.render(
            request,
            "audit/events",
            _("Events"),
            search=search,
            query=query,
            events=events[:PAGE],
            rows=[(event, made.get(event.call_id)) for event in events[:PAGE]],
            gaps=gaps,
            older=events[PAGE - 1].pk if len(events) > PAGE else None,
            may_export=request.user.has_perm("audit.export_event"),
        )

    @route("export", row=False, locks=False)
    def export_page(self, request: HttpRequest) -> Any:
        search, format = Search(request.GET), request.GET.get("format", "jsonl")
        if not search.is_valid() or format not in export.FORMATS:
            return redirect(f"{url(Event)}?{request.GET.urlencode()}")
        results = f"{url(Event)}?{search.query}"
        try:
            result = export.export(search, format, by=request.user)
        except export.Refused as exc:
            messages.error(request, str(exc))
            return redirect(results)
        if result.gaps and not result.count:  # An empty file has no line that could say why it may be wrong.
            return redirect(results)
        return download(request, f"events-{timezone.now():%Y%m%dT%H%M%SZ}", format, result.chunks)

    @route("export", row=False, locks=False)
    def key_page(self, request: HttpRequest) -> HttpResponse:
        """The public keys that verify an export, as `reach audit key` prints them."""
        return HttpResponse(
            "".join(map(proofs.to_pem, chain.trusted_keys())),
            content_type="application/x-pem-file",
            headers={"Content-Disposition": 'attachment; filename="key.pem"'},
        )

    @route("view", locks=False)
    def change_page(self, request: HttpRequest, event: Event) -> HttpResponse:
        revealed, refusal = {}, ""
        if request.method == "POST":
            try:
                revealed = services.reveal(event, by=request.user, reason=request.POST.get("reason", ""))
            except (services.RevealRefused, crypto.WrongKey) as exc:
                refusal = str(exc)
        shown = [field for field in Event._meta.fields if field.name not in ("id", "at", "digests", "data")]
        return self.render(
            request,
            "audit/event",
            str(event),
            event,
            event=event,
            seal=Seal.objects.filter(event=event).first(),
            columns=[(field.verbose_name, value) for field in shown if (value := getattr(event, field.name))],
            details=[
                (name, stories.detail_link(request, name, value) or _pretty(value))
                for name, value in event.details.items()
                if value not in ("", [])
            ],
            grants=grant_history.behind(request, event),
            links=_links(request, event),
            damage=services.damage_to_originals(event),
            has_originals=services.originals_of(event).exists(),
            may_reveal=services.may_reveal(request.user),
            revealed=[(kind, _pretty(value)) for kind, value in revealed.items()],
            refusal=refusal,
        )

    @route("view", row=False, locks=False)
    def timeline_page(self, request: HttpRequest) -> HttpResponse:
        name = next((name for name in TIMELINES if request.GET.get(name, "").strip()), None)
        if name is None:
            return redirect(url(Event))
        query = urlencode({name: request.GET[name]})
        search = Search(QueryDict(query))
        after = self._cursor(request, "after")
        found = search.events() if search.is_valid() else Event.objects.none()
        # Sorted by an expression, or the planner might walk the whole log in id order to find a few steps.
        events = list(found.filter(pk__gt=after.pk if after else 0).order_by(F("pk") + 0)[: STEPS + 1])
        steps = [_step(request, event, before) for before, event in pairwise([after, *events[:STEPS]]) if event]
        titles = {
            "call": _("Timeline of call %s"),
            "session": _("Timeline of session %s"),
            "trace": _("Timeline of trace %s"),
        }
        later = events[STEPS - 1].pk if len(events) > STEPS else None
        title = titles[name] % request.GET[name]
        links = []
        if events and name != "trace":
            links = _story(request, events[0], of_call=name == "call")
        return self.render(request, "audit/timeline", title, steps=steps, query=query, later=later, links=links)
