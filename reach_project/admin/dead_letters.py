"""The dead letters' pages. Owners see their own; only `gateway.settle_call` acts.

An action takes no policy lock. The service locks the call, and refuses one that no longer waits.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from approvals import outbox
from approvals.models import Delivery, Message
from audit.masking import DEFAULT
from audit.models import Event
from gateway.domain.states import Status
from gateway.ledger import transitions
from gateway.ledger.stored import decrypt
from gateway.models import Call, DeadLetter
from gateway.services import dead_letters, error_groups
from gateway.services.callbacks import Callback
from gateway.services.dead_letters import LetterRefused
from reach_project.admin import letter_outcomes, logged_calls, stories
from reach_project.admin.base import BaseAdmin, is_confirmed, person, route
from reach_project.admin.display import Table, url, when
from reach_project.admin.error_groups import group_page
from reach_project.admin.forms import Form
from reach_project.admin.letter_outcomes import Closed
from reach_project.login import unsent
from registry import staff, visibility


def dead_count(request: HttpRequest) -> int:
    return _calls(request).count() + _callbacks(request).count()


def _may_act(request: HttpRequest) -> bool:
    """Refuses the POST of someone who may only look."""
    allowed = visibility.may(request.user, "settle", Call)
    if request.method == "POST" and not allowed:
        raise PermissionDenied
    return allowed


def _calls(request: HttpRequest) -> QuerySet[Call]:
    return visibility.visible(request.user, Call).filter(dead=True)


def _callbacks(request: HttpRequest) -> QuerySet[Message]:
    return _all_callbacks(request).filter(state=Delivery.DEAD)


def _all_callbacks(request: HttpRequest) -> QuerySet[Message]:
    callbacks = Message.objects.filter(channel=Callback.name)
    if visibility.may(request.user, "view", Call):
        return callbacks
    owned = Q(pk__in=[])
    for name in staff.named_on("own_connector", person(request)).values_list("name", flat=True):
        owned |= Q(payload__tool__startswith=f"{name}.")
    return callbacks.filter(owned)


def _params(call: Call) -> Any:
    """Masked. The ledger drops them when a call succeeds, and its events keep them."""
    if call.facts:
        return transitions.event_fields(call)["described"]["params"]
    event = Event.objects.filter(call_id=call.pk, type__startswith="call.").order_by("pk").first()
    return event and event.details.get("params")


def _cause(call: Call) -> str:
    """From its events, which have the system's words. A letter can wait until those are archived."""
    if logged := logged_calls.causes([call.pk]):
        return logged[call.pk]
    error = call.outcome and decrypt(call.id, "outcome", call.outcome)["error"]
    return DEFAULT.text(error["message"]) if error else ""


@admin.register(DeadLetter)
class DeadLetterAdmin(BaseAdmin):
    """Its rows are all calls, so that the page of a letter that was dealt with can say what became of it."""

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return visibility.visible(request.user, Call)

    def has_view_permission(self, request: HttpRequest, obj: Call | None = None) -> bool:
        return visibility.may_list(request.user, Call)

    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        may_act = _may_act(request)
        callbacks = request.GET.get("show") == "callbacks"
        decision = request.POST.get("decision")
        if decision in ("resubmit", "discard"):
            if is_confirmed(request):
                self._act_on_many(request, callbacks=callbacks, again=decision == "resubmit")
            elif ticked := self._ticked(request, callbacks=callbacks):
                return self._confirm_many(request, ticked, decision)
            else:
                messages.warning(request, _("Nothing that still waits was ticked."))
            return redirect(request.get_full_path())
        letters = _callbacks(request) if callbacks else _calls(request).defer("request", "outcome", "facts")
        page = Paginator(letters.order_by("pk"), self.list_per_page).get_page(request.GET.get("page"))
        counts = {"call_count": _calls(request).count(), "callback_count": _callbacks(request).count()}
        context = {"page": page, "callbacks": callbacks, "may_act": may_act, **counts}
        context["ticked"] = unsent.take(request).getlist("ticked")
        causes = {}
        if not callbacks:
            context["groups"] = error_groups.among(_calls(request))
            causes = logged_calls.causes([call.pk for call in page])
        context["rows"] = [(letter, causes.get(letter.pk, "")) for letter in page]
        return self.render(request, "approvals/dead_letters", _("Dead letters"), **context)

    def _ticked(self, request: HttpRequest, *, callbacks: bool) -> dict[Any, list[Any]]:
        """By id, a row for each ticked letter that still waits."""
        if callbacks:
            found = _callbacks(request).filter(pk__in=letter_outcomes.ticked(request, Message)).order_by("pk")
            return {each.pk: [each.payload["tool"], each.problem, when(each.created_at)] for each in found}
        calls = _calls(request).filter(pk__in=letter_outcomes.ticked(request, Call)).order_by("pk")
        causes = logged_calls.causes([call.pk for call in calls])
        return {
            call.pk: [f"{call.tool}\n{call.agent}", causes.get(call.pk, ""), when(call.finished_at)] for call in calls
        }

    def _confirm_many(self, request: HttpRequest, ticked: dict[Any, list[Any]], decision: str) -> HttpResponse:
        verb, effect = _("Discard"), _("These leave the list for good, and nothing is sent.")
        if decision == "resubmit":
            verb, effect = _("Resubmit"), _("Each of these is sent again.")
        rows = Table(_("Selected: %s") % len(ticked), [_("Tool"), _("Cause"), _("Time")], list(ticked.values()))
        carried = {"decision": [decision], "ticked": list(ticked), "typed_by": [request.user.pk]}
        return self.confirm(request, Form(), verb, rows, carried, intro=effect)

    def _act_on_many(self, request: HttpRequest, *, callbacks: bool, again: bool) -> None:
        if callbacks:
            outcomes = self._act_on_callbacks(request, again=again)
        else:
            act = partial(dead_letters.resubmit if again else dead_letters.discard, by=person(request))
            outcomes = letter_outcomes.act_on_ticked(request, self.get_queryset(request), act)
        letter_outcomes.report(request, outcomes, Closed.RESUBMITTED if again else Closed.DISCARDED)

    def _act_on_callbacks(self, request: HttpRequest, *, again: bool) -> list[Closed]:
        ticked = _all_callbacks(request).filter(pk__in=letter_outcomes.ticked(request, Message))
        outbox.settle_dead(ticked, again=again, by=person(request))
        states = ticked.exclude(state=Delivery.DEAD).values_list("state", flat=True)
        return [Closed.DISCARDED if state == Delivery.DISCARDED else Closed.RESUBMITTED for state in states]

    @route("view", locks=False)
    def error_page(self, request: HttpRequest, call: Call) -> HttpResponse:
        return group_page(self, request, call)

    @route("view", locks=False)
    def change_page(self, request: HttpRequest, call: Call) -> HttpResponse:
        may_act = _may_act(request)
        note = (request.POST or unsent.take(request)).get("note", "").replace("\r\n", "\n").strip()
        if request.method == "POST":
            try:
                messages.success(request, self._act(request, call, note))
                return redirect(url(DeadLetter))
            except LetterRefused as refusal:
                call.refresh_from_db()
                if not call.dead:  # A second tap, or a stale tab.
                    self._say_how_it_closed(request, call)
                    return redirect(request.path)
                messages.error(request, letter_outcomes.explained(refusal, call))
        context = {"call": call, "params": _params(call), "cause": _cause(call), "note": note}
        context |= {"links": stories.links(request, call.pk), "closing": letter_outcomes.closing(call)}
        with suppress(ValidationError, Call.DoesNotExist):
            letter = self.get_queryset(request).get(pk=request.GET.get("letter", ""))
            context |= {"letter": letter, "letter_params": _params(letter)}
        context["words"] = error_groups.error_of(call) if call.dead else None
        return self.render(request, "approvals/dead_letter", call.tool, may_act=may_act, **context)

    def _say_how_it_closed(self, request: HttpRequest, call: Call) -> None:
        (outcome,) = letter_outcomes.of([call])
        decision = request.POST.get("decision")
        asked = {"resubmit": Closed.RESUBMITTED, "discard": Closed.DISCARDED}
        asked |= {"failed": Closed.SETTLED, "succeeded": Closed.SUCCEEDED}
        level = messages.SUCCESS if asked.get(decision or "") == outcome else messages.WARNING
        messages.add_message(request, level, outcome.of_one(call))

    def _act(self, request: HttpRequest, call: Call, note: str) -> str:
        by, decision = person(request), request.POST.get("decision")
        match decision:
            case "resubmit":
                new = dead_letters.resubmit(call.pk, by=by, note=note, even_unknown="checked" in request.POST)
                if new.status == Status.PENDING_APPROVAL:
                    return _("Resubmitted as %s, which waits for approval.") % new.id
                return _("Resubmitted as %s.") % new.id
            case "discard":
                dead_letters.discard(call.pk, by=by, note=note)
                return _("Discarded.")
            case "succeeded" | "failed":
                dead_letters.settle(call.pk, succeeded=decision == "succeeded", by=by, note=note)
                return _("Settled.")
        raise LetterRefused(_("Choose what to do with it."))
