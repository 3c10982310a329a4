"""The dead letters' pages. Owners see their own; only `gateway.settle_call` acts."""

from collections import Counter
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern
from django.utils.translation import gettext as _

from approvals import outbox
from approvals.models import Delivery, Message
from approvals.pages import PAGE, Pages, person_of
from approvals.subjects import connectors_naming
from audit.masking import DEFAULT
from gateway import dead_letters
from gateway.announcements import Callback
from gateway.dead_letters import LetterRefused
from gateway.job import unseal
from gateway.ledger import moves
from gateway.models import Call, DeadLetter
from gateway.states import Status
from registry import visibility

SETTLE = "gateway.settle_call"


def dead_count(request: HttpRequest) -> int:
    return _calls(request).count() + _callbacks(request).count()


def _calls(request: HttpRequest) -> QuerySet[Call]:
    return visibility.visible(request.user, Call).filter(dead=True)


def _callbacks(request: HttpRequest) -> QuerySet[Message]:
    dead = Message.objects.filter(channel=Callback.name, state=Delivery.DEAD)
    if visibility.may(request.user, "view", Call):
        return dead
    owned = Q(pk__in=[])
    for name in connectors_naming("own_connector", person_of(request)).values_list("name", flat=True):
        owned |= Q(payload__tool__startswith=f"{name}.")
    return dead.filter(owned)


def _error(call: Call) -> str:
    error = call.outcome and unseal(call.id, "outcome", call.outcome)["error"]
    return DEFAULT.text(error["message"]) if error else ""


@admin.register(DeadLetter)
class DeadLetterAdmin(Pages):
    def has_view_permission(self, request: HttpRequest, obj: Call | None = None) -> bool:
        return visibility.may_list(request.user, Call)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("<uuid:object_id>/change/", self.letter_view, "change"),
        ]

    def _check(self, request: HttpRequest) -> None:
        if not self.has_view_permission(request) or (request.method == "POST" and not request.user.has_perm(SETTLE)):
            raise PermissionDenied

    def list_view(self, request: HttpRequest) -> HttpResponse:
        self._check(request)
        callbacks, decision = request.GET.get("show") == "callbacks", request.POST.get("decision")
        letters = _callbacks(request) if callbacks else _calls(request).defer("request", "outcome", "facts")
        page = Paginator(letters.order_by("pk"), PAGE).get_page(request.GET.get("page"))
        if decision in ("resubmit", "discard"):
            ticks = set(request.POST.getlist("ticked"))
            ticked = [pk for pk in letters.values_list("pk", flat=True) if str(pk) in ticks]
            self._act_on_many(request, ticked, callbacks=callbacks, again=decision == "resubmit")
            return redirect(request.get_full_path())
        counts = {"call_count": _calls(request).count(), "callback_count": _callbacks(request).count()}
        context = {"page": page, "callbacks": callbacks, "may_act": request.user.has_perm(SETTLE), **counts}
        return self.render(request, "dead_letters", _("Dead letters"), **context)

    def _act_on_many(self, request: HttpRequest, ticked: list[Any], *, callbacks: bool, again: bool) -> None:
        person, refusals = person_of(request), Counter[str]()
        if callbacks:
            done = len(outbox.settle_dead(Message.objects.filter(pk__in=ticked), again=again, by=person))
        else:
            for call_id in ticked:
                try:
                    (dead_letters.resubmit if again else dead_letters.discard)(call_id, by=person)
                except LetterRefused as refusal:
                    refusals[str(refusal)] += 1
            done = len(ticked) - refusals.total()
        if done:
            messages.success(request, (_("Resubmitted %d.") if again else _("Discarded %d.")) % done)
        elif not refusals:
            messages.warning(request, _("Nothing that still waits was ticked."))
        for why, count in refusals.items():
            messages.error(request, _("%(count)d left in place. %(why)s") % {"count": count, "why": why})

    def letter_view(self, request: HttpRequest, object_id: UUID) -> HttpResponse:
        self._check(request)
        call = get_object_or_404(visibility.visible(request.user, Call).defer("request"), pk=object_id)
        note = request.POST.get("note", "").replace("\r\n", "\n").strip()
        if request.method == "POST":
            try:
                messages.success(request, self._act(request, call, note))
                return redirect("admin:gateway_deadletter_changelist")
            except LetterRefused as refusal:
                messages.error(request, str(refusal))
                call.refresh_from_db()
        context = {"call": call, "facts": moves.facts(call), "cause": _error(call), "note": note}
        return self.render(request, "dead_letter", call.tool, may_act=request.user.has_perm(SETTLE), **context)

    def _act(self, request: HttpRequest, call: Call, note: str) -> str:
        person = person_of(request)
        match decision := request.POST.get("decision"):
            case "resubmit":
                job = dead_letters.resubmit(call.pk, by=person, note=note, even_unknown="checked" in request.POST)
                held = job.status == Status.PENDING_APPROVAL
                return (_("Resubmitted as %s, which waits for approval.") if held else _("Resubmitted as %s.")) % job.id
            case "discard":
                dead_letters.discard(call.pk, by=person, note=note)
                return _("Discarded.")
            case "succeeded" | "failed":
                dead_letters.settle(call.pk, succeeded=decision == "succeeded", by=person, note=note)
                return _("Settled.")
        raise LetterRefused(_("Choose what to do with it."))
