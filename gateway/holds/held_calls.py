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
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from approvals import eligibility, services
from approvals.models import Approval, State
from approvals.subjects import Subject, Values
from audit.masking import DEFAULT
from gateway.domain import answers, digests
from gateway.domain.answers import Answer, Outcome, Refusal
from gateway.domain.calls import Authorized, Held
from gateway.domain.states import Kind, Status
from gateway.holds import redaction
from gateway.ledger import transitions
from gateway.ledger.stored import Redacted, Stored
from gateway.models import OWNER, Call
from gateway.runtime import wakeup
from gateway.runtime.process import Gateway
from permissions import memory, sessions
from permissions.live import Caller
from permissions.models import Session
from registry.adapters.base import JSON, Business, Fault, Preview
from registry.adapters.shares import compute
from registry.staff import Actor

ENDINGS = {
    State.REJECTED: (Status.REJECTED, "A person rejected this call."),
    State.EXPIRED: (Status.EXPIRED, "Nobody decided on this call in time."),
    State.WITHDRAWN: (Status.CANCELLED, "The call was cancelled before it started."),
}
EARLIER, MOST_COUNTED = 10, 1000
CLOCK_SKEW = timedelta(minutes=5)
CONFIRMATION = "confirmation"


async def preview(gateway: Gateway, call: Authorized) -> Preview:
    """Raises `Refusal`."""
    try:
        async with asyncio.timeout(call.timeout + 1), gateway.adapters.lend(call.tool.connector) as adapter:
            return await adapter.preview(call.invocation(call.timeout))
    except Business as fault:
        raise Refusal("invalid_params", str(fault)) from None
    except (Fault, TimeoutError) as fault:
        raise Refusal("unavailable", f"The call could not be previewed. {fault}".strip(), retry_after=5) from None


async def redact(gateway: Gateway, call: Authorized) -> Redacted | None:
    """What approvers will see of a call that has secrets.

    The request's text holds them too, in whatever encoding the protocol uses, so the adapter writes it again without.
    """
    redacted = await compute(True, redaction.redact, call.tool.masker, call.allowed.params, call.request.body)
    if redacted and call.may_preview:
        invocation = replace(call.invocation(call.timeout), params=redacted.params, context=redacted.context)
        with contextlib.suppress(Fault, TimeoutError):  # A placeholder may not fit; the page then says so.
            async with asyncio.timeout(call.timeout + 1), gateway.adapters.lend(call.tool.connector) as adapter:
                shown = await adapter.preview(invocation)
                redacted.summary, redacted.request = shown.summary, shown.request
    return redacted


def ask(call: Authorized) -> Held:
    """Put the call in the approval queue, in the transaction that admits it."""
    caller, allowed, settings = call.request.caller, call.allowed, call.tool.settings
    approval = services.ask(
        CONFIRMATION if allowed.confirm else subject_for(call.kind),
        call.request.id,
        digests.digest(call),
        wait=timedelta(seconds=settings.approval_expiry),
        id=call.request.id,
        title=call.tool.name,
        why=allowed.hold or allowed.exposure or "The user must confirm it.",
        connector_id=call.tool.connector.id,
        agent_id=caller.agent_id,
        user=caller.user,
        aliases=eligibility.aliases(sessions.user_claims(caller)),
        quorum=settings.quorum if allowed.hold else 0,
        announced=allowed.confirm,  # Staff hear of it once it is theirs to decide.
        reminded=allowed.confirm,
    )
    return Held(call, approval.expires_at)


def subject_for(kind: str | None) -> str:
    return Kind.TODO if kind == Kind.TODO else HeldCall.kind


def show_wait(answer: Answer, caller: Caller, until: datetime | None, *, confirming: bool) -> None:
    if not confirming:
        url = services.url_of(str(answer.id))
    elif caller.client:
        url = f"{settings.REACH_PUBLIC_URL}/me/#call-{answer.id}"
        answer.notices.append("It waits for the user's confirmation. Ask them to open `approval.url`.")
    else:
        url = f"{settings.REACH_PUBLIC_URL}/v1/calls/{answer.id}/confirm"
        answer.notices.append("It waits for the user's confirmation, which only the application can give.")
    answer.approval = {"url": url, "expires_at": until}


def was_approved(call: Call) -> bool:
    return Approval.objects.filter(pk=call.pk, state=State.APPROVED, digest=call.digest).exists()


def ending(state: State, comment: str) -> Outcome:
    status, message = ENDINGS[state]
    more: JSON = {"comment": comment} if comment and state == State.REJECTED else {}
    return Outcome(status, error=answers.error(status, f"{message} {comment}".strip(), **more))


def session_of(call: Call) -> Session | None:
    return Session.objects.select_related("agent").filter(pk=call.session_id).first()


def origins(call: Call) -> list[memory.Origin]:
    """The calls that had brought its session's labels, where those included `untrusted` or it carries a credential."""
    session = session_of(call)
    if session is None or not transitions.event_fields(call).keys() & {"labels", "exposure"}:
        return []
    return memory.origins(session.memory, until=call.created_at)


def _shown(stored: Stored) -> Redacted:
    if stored.veiled:
        return stored.veiled
    request, preview = stored.request, stored.preview
    texts = (preview.summary, preview.request) if preview else ("", "")
    return Redacted(request.params or {}, request.context or {}, request.reason or "", [], *texts)


class HeldCall(Subject):
    kind = "call"
    template = "admin/approvals/call.html"
    brief = "admin/approvals/call_brief.html"

    def decided_by(self, person: User) -> Q:
        # Who decided for a connector is forgotten with it, and its calls must not fall to all approvers.
        return super().decided_by(person) & Q(connector__isnull=False)

    def headline(self, approval: Approval) -> str:
        return _("%(agent)s asks to call %(tool)s") % {"agent": approval.agent, "tool": approval.title}

    def values(self, approvals: Sequence[Approval]) -> Iterator[tuple[Approval, Values]]:
        by_id = {approval.pk: approval for approval in approvals}
        for call in Call.objects.filter(pk__in=by_id).only("request", "tenant", "user", "facts"):
            stored = Stored.of(call)
            shown = _shown(stored)
            # No parameter's name has brackets, so these cannot be mistaken for one.
            around = {"(context)": shown.context, "(tenant)": call.tenant}
            data = shown.params | {name: value for name, value in around.items() if value}
            complete = not (shown.suspects or (stored.preview and stored.preview.data))
            about = {"call": call, "recorded": transitions.event_fields(call), "reason": shown.reason}
            yield by_id[call.pk], Values(data, complete, about)

    def page(self, approval: Approval, *, decides: bool) -> dict[str, Any]:
        call = Call.objects.filter(pk=approval.subject_id).first()
        if call is None:
            return {}
        earlier = _earlier(call)
        context = {
            "call": call,
            "footer": "admin/approvals/earlier.html",
            "recorded": transitions.event_fields(call),
            "earlier": earlier.order_by("-id").only("tool", "status", "created_at")[:EARLIER],
            "origins": origins(call),
            "earlier_count": earlier.order_by("-id")[:MOST_COUNTED].count(),
            "most_counted": MOST_COUNTED,
            "busy": call.status in (Status.QUEUED, Status.RUNNING),
        }
        if decides:
            stored = Stored.of(call)
            context["shown"] = _shown(stored)
            context["effects"] = DEFAULT.without_secrets(stored.preview.data) if stored.preview else {}
        return context

    def uncover(self, approval: Approval) -> list[tuple[str, Any]]:
        return _shown(Stored.of(Call.objects.get(pk=approval.subject_id))).suspects

    def event_fields(self, approval: Approval) -> dict[str, Any]:
        return transitions.event_fields(Call.objects.only("facts").get(pk=approval.subject_id))

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        transitions.release(approval.subject_id, [person.username for person in approvers])
        transaction.on_commit(lambda: wakeup.send(approval.subject_id))

    def close(self, approval: Approval, by: Actor, comment: str) -> None:
        waiting = Call.objects.filter(pk=approval.subject_id, status=Status.PENDING_APPROVAL)
        transitions.end(waiting, ending(State(approval.state), comment), by=by)


def _earlier(call: Call) -> QuerySet[Call]:
    """The earlier calls of its session. The index is by user, so the search goes back only to the session's start."""
    calls = Call.objects.alias(owner=OWNER).filter(agent_id=call.agent_id, owner=call.user or str(call.session_id))
    if session := Session.objects.filter(pk=call.session_id).only("created_at").first():
        calls = calls.filter(id__gte=transitions.lowest_id(session.created_at - CLOCK_SKEW))
    return calls.filter(session_id=call.session_id, id__lt=call.id)
