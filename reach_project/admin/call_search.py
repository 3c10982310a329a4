"""The search by id, and the calls that only the log knows, merged among the rows of the list of calls."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import eligibility
from audit.models import Event
from gateway.domain.states import Status
from gateway.ledger.transitions import KEEP
from gateway.models import Call
from permissions.models import Grant, Session
from reach_project.admin import logged_calls, stories
from reach_project.admin.base import address, person
from reach_project.admin.display import Button, url
from registry import visibility
from registry.models import Agent

MOST_OTHERS = 5


def id_span(typed: str) -> tuple[UUID, UUID] | None:
    """The lowest and the highest id that begin with this."""
    digits = typed.strip().rstrip(".…").replace("-", "")
    if not re.fullmatch("[0-9a-fA-F]{8,32}", digits):
        return None
    return UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))


def _events_with(low: UUID, high: UUID) -> Q:
    return (
        Q(call_id__range=(low, high))
        | Q(session_id__range=(str(low), str(high)))
        | Q(trace_id__range=(low.hex, high.hex))
    )


def narrow(calls: QuerySet[Call], typed: str) -> QuerySet[Call]:
    """By their own id, their session's or their trace's. Only events have an index for the last two."""
    span = id_span(typed)
    if span is None:
        return calls.none()
    logged = Event.objects.filter(_events_with(*span)).values("call_id")
    return calls.filter(pk__in=Call.objects.filter(pk__range=span).values("pk").union(logged))


@dataclass
class Found:
    links: list[Button]
    more: bool  # Ids are ordered by time, so many calls may share their first characters.


def others(request: HttpRequest) -> Found:
    """The pages, besides those in the list of calls, that have the id searched for and that the person may open."""
    typed = request.GET.get("q", "").strip()
    kinds = [list(_numbered(request, typed))]
    if span := id_span(typed):
        kinds += [list(islice(kind(request, span), MOST_OTHERS + 1)) for kind in (_sessions, _approvals, _timelines)]
    links = [link for kind in kinds for link in kind[:MOST_OTHERS] if link.url]
    return Found(links, any(len(kind) > MOST_OTHERS for kind in kinds))


def _numbered(request: HttpRequest, typed: str) -> Iterator[Button]:
    if number := re.fullmatch("#?([0-9]{1,18})", typed):
        yield Button(_("Grant #%s") % number[1], address(request, Grant, number[1]))
        if not typed.startswith("#"):
            yield Button(_("Event %s") % number[1], address(request, Event, number[1]))


def _sessions(request: HttpRequest, span: tuple[UUID, UUID]) -> Iterator[Button]:
    for session in visibility.visible(request.user, Session).filter(pk__range=span)[: MOST_OTHERS + 1]:
        yield Button(_("Session %s") % session, url(session))


def _approvals(request: HttpRequest, span: tuple[UUID, UUID]) -> Iterator[Button]:
    found = eligibility.visible_to(person(request)).filter(pk__range=span).order_by("-created_at")
    for approval in found[: MOST_OTHERS + 1]:
        yield Button(f"{_('Approval of %s') % approval} ({approval.pk})", url(approval))


def _timelines(request: HttpRequest, span: tuple[UUID, UUID]) -> Iterator[Button]:
    """For someone who reads the log and has no list of calls, as a revealer."""
    if visibility.may(request.user, "view", Call) or not visibility.may_list(request.user, Event):
        return
    low, high = span
    for name, title, ends in (
        ("call", _("Timeline of call %s"), span),
        ("session", _("Timeline of session %s"), (str(low), str(high))),
        ("trace", _("Timeline of trace %s"), (low.hex, high.hex)),
    ):
        column = f"{name}_id"
        ids = Event.objects.filter(**{f"{column}__range": ends}).values_list(column, flat=True)
        for each in ids.order_by(column).distinct()[: MOST_OTHERS + 1]:
            yield Button(title % each, stories.timeline(request, **{name: each}))


def _without_row(request: HttpRequest) -> QuerySet[Event]:
    """Under the list's search and filters. Without a search, the refusals of as long as calls are kept."""
    query, found = request.GET, logged_calls.without_row(request.user)
    if query.get("q"):
        span = id_span(query["q"])
        found = found.filter(_events_with(*span)) if span else found.none()
    else:
        found = found.filter(type="call.refused", status=Status.REFUSED, at__gte=timezone.now() - KEEP)
    if query.get("agent"):
        agents = {str(pk): name for pk, name in visibility.visible(request.user, Agent).values_list("pk", "name")}
        found = found.filter(agent=agents.get(query["agent"]))
    return found.filter(**{name: query[name] for name in ("status", "connector") if query.get(name)})


class Merged:
    """The rows and the calls without one, newest first, as a paginator slices them."""

    def __init__(self, request: HttpRequest, rows: QuerySet[Call]) -> None:
        self._rows, self._logged = rows, _without_row(request).order_by("-at", "-pk").defer("data", "digests")

    def __getitem__(self, part: slice) -> list[Any]:
        logged = logged_calls.as_calls(list(self._logged[: part.stop]))
        rows = self._rows[: part.stop]
        merged = heapq.merge(rows, logged, key=lambda call: call.created_at, reverse=True)
        return list(islice(merged, part.start, part.stop))
