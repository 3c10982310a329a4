"""Stopping things. Each stop holds from the next request, and cancels the calls that have not started."""

from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from approvals import services as approvals
from approvals.models import State
from audit import events
from gateway.builtins import effects
from gateway.calls import queries
from gateway.domain.answers import Answer
from gateway.domain.reading import WHOLE, Reading
from gateway.domain.states import Kind, Status
from gateway.holds import held_calls
from gateway.ledger import transitions
from gateway.models import Call
from gateway.runtime.process import Gateway
from permissions import services as permissions
from permissions.live import Caller
from permissions.models import Grant, Session
from registry.models import Agent, Connector
from registry.services import connector_state, lock_policy
from registry.staff import Actor


@transaction.atomic
def cancel(calls: QuerySet[Call], *, by: Actor, why: str = "") -> int:
    """Cancel those that have not started, and workflows that are between two steps. Say how many that was."""
    stopped = 0
    if workflows := list(calls.filter(status=Status.RUNNING, kind=Kind.WORKFLOW).values_list("pk", flat=True)):
        cancel(Call.objects.filter(parent__in=workflows), by=by, why=why)
        stopped = _stop_between_steps(workflows, by, why)
    held = calls.filter(status=Status.PENDING_APPROVAL).order_by("pk").values_list("pk", flat=True)
    withdrawn = sum(approvals.withdraw(call_id, by=by, why=why) for call_id in list(held))
    # Second, so that a call approved in between is caught here.
    queued = transitions.end(calls.filter(status=Status.QUEUED), held_calls.ending(State.WITHDRAWN, why), by=by)
    return stopped + withdrawn + len(queued)


async def cancel_own(gateway: Gateway, caller: Caller, call_id: str, reading: Reading = WHOLE) -> Answer:
    """An agent withdraws a call. Gives the call as it then is."""
    call = await queries.find(gateway, caller, call_id)
    await gateway.current_policy(caller)
    await gateway.orm(cancel, Call.objects.filter(pk=call.pk), by=f"agent:{caller.agent}")
    answer = await queries.poll(gateway, caller, call_id, reading=reading)
    if answer.status != Status.CANCELLED:
        answer.notices.append("It was not cancelled, since it had already started or ended.")
    return answer


@transaction.atomic
def cut_short(call: Call, why: str) -> None:
    """End a workflow that has begun and may not go on. Any other call is left alone."""
    if call.status == Status.RUNNING:
        cancel(Call.objects.filter(parent=call.pk), by="system", why=why)
        outcome = effects.stopped(effects.steps_so_far(call), f"The workflow may not go on. {why}")
        transitions.end(effects.idle(Call.objects.filter(pk=call.pk)), outcome, by="system")


def _stop_between_steps(workflows: list[UUID], by: Actor, why: str) -> int:
    stopped = 0
    for call in effects.idle(Call.objects.filter(pk__in=workflows)).select_for_update().order_by("pk"):
        steps = effects.steps_so_far(call)
        if all(step.status != Status.RUNNING for step in steps.values()):
            outcome = effects.stopped(steps, f"The workflow was cancelled. {why}".strip())
            stopped += len(transitions.end(Call.objects.filter(pk=call.pk), outcome, by=by))
    return stopped


@transaction.atomic
def end_sessions(sessions: QuerySet[Session], *, by: Actor, why: str = "Its session was ended.") -> int:
    ended = list(sessions.filter(ended_at=None).select_related("agent").select_for_update(of=["self"]).order_by("pk"))
    ids, now, actor = [session.pk for session in ended], timezone.now(), events.actor_of(by)
    Session.objects.filter(pk__in=ids).update(ended_at=now)
    events.append(
        [
            events.build(
                "session.ended", actor=actor, session_id=s.pk, agent=s.agent.name, user=s.user, tenant=s.tenant
            )
            for s in ended
            if s.expires_at > now
        ]
    )
    cancel(Call.objects.filter(session_id__in=ids), by=by, why=why)
    if ids:
        end_sessions(
            Session.objects.filter(parent__in=ids), by=by, why="The session that delegated its task was ended."
        )
    return len(ended)


@transaction.atomic
def suspend(agent: Agent, *, by: Actor) -> None:
    """Its sessions end too, so that no old token comes back to life with it."""
    if Agent.objects.filter(pk=agent.pk, suspended=False).update(suspended=True):
        events.record("agent.suspended", actor=by, agent=agent.name)
    end_sessions(agent.sessions.all(), by=by, why="Its agent was suspended.")


@transaction.atomic
def reinstate(agent: Agent, *, by: Actor) -> None:
    if Agent.objects.filter(pk=agent.pk, suspended=True).update(suspended=False):
        events.record("agent.reinstated", actor=by, agent=agent.name)


@transaction.atomic
def disable(connector: Connector, *, by: Actor) -> None:
    if Connector.objects.filter(pk=connector.pk, enabled=True).update(enabled=False):
        events.record("connector.disabled", actor=by, connector=connector.name)
    cancel(Call.objects.filter(connector=connector.name), by=by, why="Its connector was disabled.")


@transaction.atomic
def enable(connector: Connector, *, by: Actor) -> None:
    if Connector.objects.filter(pk=connector.pk, enabled=False).update(enabled=True):
        events.record("connector.enabled", actor=by, connector=connector.name)


@transaction.atomic
def delete_agent(agent: Agent, *, by: Actor) -> None:
    lock_policy()
    end_sessions(agent.sessions.all(), by=by, why="Its agent was removed.")
    permissions.set_roles(agent, [], by=by)
    before = {"name": agent.name, **agent.stored_settings}
    events.changed("agent.deleted", actor=by, name=agent.name, agent=agent.name, before=before, after=None)
    agent.delete()


@transaction.atomic
def delete_connector(connector: Connector, *, by: Actor) -> None:
    """Its tools leave every grant, and a grant with no other tool is revoked."""
    lock_policy()
    name = connector.name
    cancel(Call.objects.filter(connector=name), by=by, why="Its connector was removed.")
    for grant in Grant.objects.filter(tools__connector=connector).distinct():
        if others := list(grant.tools.exclude(connector=connector).values_list("name", flat=True)):
            permissions.narrow(grant, others, by=by)
        else:
            permissions.revoke([grant], by=by)
    events.changed(
        "connector.deleted", actor=by, name=name, connector=name, before=connector_state(connector), after=None
    )
    connector.delete()
