"""The page of the dead letters that share an error, where staff can declare that error a refusal."""

from contextlib import suppress
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _

from approvals import downgrades
from gateway.domain.states import Status
from gateway.models import Call
from gateway.services import dead_letters, error_groups
from gateway.services.dead_letters import LetterRefused
from reach_project.admin.approval_pages import Pages, person_of
from registry import approval_requirements, refusals, services, visibility
from registry.adapters.base import BadConfig
from registry.models import Connector, Tool
from registry.refusals import DeclaredRefusal
from registry.settings import read

SETTLED = "Its error is declared to be a refusal."


def group_page(pages: Pages, request: HttpRequest, call_id: UUID, *, may_settle: bool) -> HttpResponse:
    calls = visibility.visible(request.user, Call)
    call = get_object_or_404(calls, pk=call_id)
    error = error_groups.error_of(call)
    tool = Tool.objects.filter(name=call.tool, removed=False).select_related("connector").first()
    if error is None or tool is None:
        return redirect("admin:gateway_deadletter_change", call.pk)
    groups = error_groups.among(calls.filter(dead=True, tool=call.tool))
    letters = [letter for group in groups if group.error == error for letter in group.calls]
    in_force = _declared(tool, "needs")
    refused = [letter for letter in letters if refusals.cover(in_force, error_groups.body_of(letter))]
    unknown = [letter for letter in refused if letter.status == Status.UNKNOWN]
    may_declare = visibility.may(request.user, "change", Connector)
    typed = {"code": request.POST.get("code", error.code), "text": request.POST.get("text", error.text)}

    if request.method == "POST":
        if request.POST.get("decision") == "settle":
            if not may_settle:
                raise PermissionDenied
            return _settle(request, unknown)
        if not may_declare:
            raise PermissionDenied
        try:
            _declare(request, tool, call, typed)
            return redirect(request.path)
        except BadConfig as problem:
            messages.error(request, str(problem))

    body = error_groups.body_of(call)
    context = {"call": call, "words": error, "letters": letters, "typed": typed, "unknown": len(unknown)}
    context |= {"may_declare": may_declare, "may_settle": may_settle, "in_force": refusals.cover(in_force, body)}
    if not context["in_force"] and refusals.cover(_declared(tool, "wanted"), body):
        context["approval"] = downgrades.DOWNGRADE.waiting().filter(terms__tools__has_key=tool.name).first()
    return pages.render(request, "error_group", call.tool, **context)


def _declared(tool: Tool, side: str) -> list[DeclaredRefusal]:
    return [DeclaredRefusal.model_construct(**each) for each in tool.floor[side].get("refusals", ())]


def _declare(request: HttpRequest, tool: Tool, call: Call, typed: dict[str, str]) -> None:
    fields = {name: value.strip() for name, value in typed.items()}
    refusal = read(DeclaredRefusal, {"tool": tool.short_name, **fields})
    error_groups.check(refusal, call)
    services.declare_refusal(tool.connector, refusal, by=person_of(request))
    tool.refresh_from_db()
    if approval_requirements.waits(
        tool
    ):  # It may have been declared before, and its approval rejected or left to expire.
        downgrades.ask_again(tool, by=person_of(request))


def _settle(request: HttpRequest, letters: list[Call]) -> HttpResponse:
    for letter in letters:
        with suppress(LetterRefused):  # Someone else has dealt with it, as the list will show.
            dead_letters.settle(letter.pk, succeeded=False, by=person_of(request), note=SETTLED)
    messages.success(request, _("The calls that this refusal covers are settled as failed."))
    return redirect("admin:gateway_deadletter_changelist")
