"""A held call, as a subject of the approval queue."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils.translation import gettext as _

from approvals import eligibility, services
from approvals.models import Approval, State
from approvals.subjects import Subject, Values
from audit.masking import DEFAULT
from gateway.domain import answers
from gateway.domain.answers import Answer, Outcome
from gateway.domain.job import Job, Stored, unseal
from gateway.domain.states import Kind, Status
from gateway.holds import redaction
from gateway.ledger import transitions
from gateway.models import Call
from gateway.runtime import wakeup
from gateway.runtime.adapter_pool import Links
from permissions import sessions
from registry.adapters.base import JSON, Fault
from registry.staff import Actor

ENDINGS = {
    State.REJECTED: (Status.REJECTED, "A person rejected this call."),
    State.EXPIRED: (Status.EXPIRED, "Nobody decided on this call in time."),
    State.WITHDRAWN: (Status.CANCELLED, "The call was cancelled before it started."),
}
EARLIER = 10
CONFIRMATION = "confirmation"


async def veil(links: Links, job: Job) -> None:
    """Work out what approvers will see of a call that has secrets.

    The request's text holds them too, in whatever encoding the protocol uses, so the adapter writes it again without.
    """
    job.veiled = veiled = await asyncio.to_thread(redaction.veil, job.masker, job.allowed.params, job.request)
    if veiled and job.preview:
        invocation = replace(job.invocation(job.timeout), params=veiled.params, context=veiled.context)
        with contextlib.suppress(Fault, TimeoutError):  # A placeholder may not fit; the page then says so.
            async with asyncio.timeout(job.timeout + 1), links.to(job.tool.connector) as adapter:
                preview = await adapter.preview(invocation)
                veiled.summary, veiled.request = preview.summary, preview.request


@transaction.atomic
def hold(job: Job, item: JSON) -> str:
    """Admit the call and put it in the queue, or do neither. Gives the ledger's verdict."""
    verdict = transitions.admit(item)
    if verdict == "ok":
        job.waits_until = services.ask(
            CONFIRMATION if job.allowed.confirm else subject_for(job.kind),
            job.id,
            item["call"]["digest"],
            wait=timedelta(seconds=job.tool.settings.approval_expiry),
            id=job.id,
            title=job.tool.name,
            why=job.allowed.hold or "The user must confirm it.",
            connector_id=job.tool.connector.id,
            agent_id=job.caller.agent_id,
            user=job.caller.user,
            aliases=eligibility.aliases(sessions.user_claims(job.caller)),
            quorum=job.tool.settings.quorum if job.allowed.hold else 0,
            announced=job.allowed.confirm,  # Staff hear of it once it is theirs to decide.
            reminded=job.allowed.confirm,
        ).expires_at
    return verdict


def subject_for(kind: str | None) -> str:
    return Kind.TODO if kind == Kind.TODO else HeldCall.kind


def show_wait(answer: Answer, until: datetime | None, *, confirming: bool) -> None:
    url = f"{settings.REACH_PUBLIC_URL}/v1/calls/{answer.id}/confirm" if confirming else services.url_of(str(answer.id))
    answer.approval = {"url": url, "expires_at": until}
    if confirming:
        answer.notices.append("It waits for the user's confirmation, which only the application can give.")


def was_approved(call: Call) -> bool:
    return Approval.objects.filter(pk=call.pk, state=State.APPROVED, digest=call.digest).exists()


def ending(state: State, comment: str) -> Outcome:
    status, message = ENDINGS[state]
    more: JSON = {"comment": comment} if comment and state == State.REJECTED else {}
    return Outcome(status, error=answers.error(status, f"{message} {comment}".strip(), **more))


def _shown(stored: Stored) -> redaction.Veiled:
    if stored.veiled:
        return stored.veiled
    request, preview = stored.request, stored.preview
    texts = (preview.summary, preview.request) if preview else ("", "")
    return redaction.Veiled(request.params or {}, request.context or {}, request.reason or "", [], *texts)


class HeldCall(Subject):
    kind = "call"
    template = "admin/approvals/call.html"

    def decided_by(self, person: User) -> Q:
        # Who decided for a connector is forgotten with it, and its calls must not fall to all approvers.
        return super().decided_by(person) & Q(connector__isnull=False)

    def headline(self, approval: Approval) -> str:
        return _("%(agent)s asks to call %(tool)s") % {"agent": approval.agent, "tool": approval.title}

    def values(self, approvals: Sequence[Approval]) -> Iterator[tuple[Approval, Values]]:
        by_id = {approval.pk: approval for approval in approvals}
        for call in Call.objects.filter(pk__in=by_id).only("request", "tenant"):
            if stored := Stored.of(call):
                shown = _shown(stored)
                # No parameter's name has brackets, so these cannot be mistaken for one.
                around = {"(context)": shown.context, "(tenant)": call.tenant}
                data = shown.params | {name: value for name, value in around.items() if value}
                yield by_id[call.pk], Values(data, not (shown.suspects or (stored.preview and stored.preview.data)))

    def page(self, approval: Approval, *, decides: bool) -> dict[str, Any]:
        call = Call.objects.filter(pk=approval.subject_id).first()
        if call is None:
            return {}
        earlier = Call.objects.filter(agent_id=call.agent_id, session_id=call.session_id, id__lt=call.id)
        context = {
            "call": call,
            "footer": "admin/approvals/earlier.html",
            "facts": transitions.facts(call),
            "earlier": earlier.order_by("-id").only("tool", "status", "created_at")[:EARLIER],
            "earlier_count": earlier.count(),
            "busy": call.status in (Status.QUEUED, Status.RUNNING),
        }
        if approval.state == State.APPROVED:
            error = call.outcome and unseal(call.id, "outcome", call.outcome)["error"]
            status = _("Status of the call: %s.") % call.get_status_display()
            context |= {"outcome": f"{status} {DEFAULT.text(error['message']) if error else ''}", "tone": call.status}
        if decides and (stored := Stored.of(call)):
            context["shown"] = _shown(stored)
            context["effects"] = DEFAULT.without_secrets(stored.preview.data) if stored.preview else {}
        return context

    def uncover(self, approval: Approval) -> list[tuple[str, Any]]:
        stored = Stored.of(Call.objects.get(pk=approval.subject_id))
        return _shown(stored).suspects if stored else []

    def event_fields(self, approval: Approval) -> dict[str, Any]:
        return transitions.facts(Call.objects.only("facts").get(pk=approval.subject_id))

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        transitions.release(approval.subject_id, [person.username for person in approvers])
        transaction.on_commit(lambda: wakeup.ring(approval.subject_id))

    def close(self, approval: Approval, by: Actor, comment: str) -> None:
        waiting = Call.objects.filter(pk=approval.subject_id, status=Status.PENDING_APPROVAL)
        transitions.end(waiting, ending(State(approval.state), comment), by=by)
