"""The page of the dead letters that share an error, where staff can declare that error a refusal."""

from uuid import UUID

from django import forms
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from approvals import downgrades
from gateway.domain.states import Status
from gateway.models import Call, DeadLetter
from gateway.services import dead_letters, error_groups
from gateway.services.dead_letters import LetterRefused
from reach_project.admin import letter_outcomes, submissions
from reach_project.admin.base import BaseAdmin, person
from reach_project.admin.display import url
from reach_project.admin.forms import Form
from reach_project.admin.letter_outcomes import Closed
from registry import approval_requirements, refusals, services, visibility
from registry.models import Connector, Tool
from registry.refusals import DeclaredRefusal
from registry.settings import read

SETTLED = "Its error is declared to be a refusal."


class RefusalForm(Form):
    code = forms.CharField(required=False)
    text = forms.CharField(required=False)


def group_page(model_admin: BaseAdmin, request: HttpRequest, call: Call) -> HttpResponse:
    tool = Tool.objects.filter(name=call.tool, removed=False).select_related("connector").first()
    in_force = _declared(tool, "needs") if tool else []
    calls = model_admin.get_queryset(request).filter(tool=call.tool)
    may_settle = visibility.may(request.user, "settle", Call)
    if request.POST.get("decision") == "settle":
        if not may_settle:
            raise PermissionDenied
        return _settle(request, calls, in_force)

    error = error_groups.error_of(call)
    if error is None or tool is None:
        return redirect(url(DeadLetter(pk=call.pk)))
    groups = error_groups.among(calls.filter(dead=True))
    letters = [letter for group in groups if group.error == error for letter in group.calls]
    refused = [letter for letter in letters if refusals.cover(in_force, error_groups.body_of(letter))]
    unknown = [letter for letter in refused if letter.status == Status.UNKNOWN]
    may_declare = visibility.may(request.user, "change", Connector)
    if request.method == "POST" and not may_declare:
        raise PermissionDenied

    body = error_groups.body_of(call)
    words = error_groups.error_of(call, _declared(tool, "wanted")) or error
    context = {"call": call, "words": words, "letters": letters, "unknown": unknown}
    context |= {"may_declare": may_declare, "may_settle": may_settle, "in_force": refusals.cover(in_force, body)}
    if not context["in_force"] and refusals.cover(_declared(tool, "wanted"), body):
        context["approval"] = downgrades.DOWNGRADE.waiting().filter(terms__tools__has_key=tool.name).first()

    def declare() -> HttpResponse:
        suggested = {"code": words.code, "text": words.text}
        form = RefusalForm(suggested | request.POST.dict() if request.POST else None, initial=suggested)
        if form.attempt(lambda: _declare(request, tool, call, form.cleaned_data)):
            return redirect(request.path)
        form.add_token()
        return model_admin.render(request, "approvals/error_group", call.tool, form=form, **context)

    # Only declaring holds the policy lock. Settling a large group would keep a revocation waiting.
    return submissions.handle(request, declare, edits=False)


def _declared(tool: Tool, side: str) -> list[DeclaredRefusal]:
    return [DeclaredRefusal.model_construct(**each) for each in tool.floor[side].get("refusals", ())]


def _declare(request: HttpRequest, tool: Tool, call: Call, typed: dict[str, str]) -> None:
    refusal = read(DeclaredRefusal, {"tool": tool.short_name, **typed})
    error_groups.check(refusal, call)
    services.declare_refusal(tool.connector, refusal, by=person(request))
    tool.refresh_from_db()
    # It may have been declared before, and its approval rejected or left to expire.
    if approval_requirements.waits(tool):
        downgrades.ask_again(tool, by=person(request))


def _settle(request: HttpRequest, calls: QuerySet[Call], in_force: list[DeclaredRefusal]) -> HttpResponse:
    """The calls that the page showed. They and the declarations may have changed since."""

    def settle(call_id: UUID) -> None:
        body = error_groups.body_of(calls.get(pk=call_id))
        if body is None or not refusals.cover(in_force, body):
            raise LetterRefused(_("No declared refusal covers its error now."))
        dead_letters.settle(call_id, succeeded=False, by=person(request), note=SETTLED)

    letter_outcomes.report(request, letter_outcomes.act_on_ticked(request, calls, settle), Closed.SETTLED)
    return redirect(url(DeadLetter))
