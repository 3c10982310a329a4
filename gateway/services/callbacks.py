"""Makes outcomes known: to the agent's application by callback, and to people where a call is a dead letter."""

import asyncio
import base64
import os
from collections.abc import Sequence
from functools import cache

import httpx
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _
from standardwebhooks.webhooks import Webhook

from approvals import outbox
from approvals.models import CallbackSecret, Message
from approvals.notifications import notify, retract
from audit import crypto, events, exactjson
from gateway.calls.release import release
from gateway.domain.answers import Outcome
from gateway.domain.states import Status
from gateway.holds.alerts import dead_key
from gateway.ledger import transitions
from permissions.models import Session
from registry.adapters.http.transport import build_client
from registry.models import Agent
from registry.staff import Actor, responsible_for

TIMEOUT = 10


@transaction.atomic
def announce() -> None:
    """Move outcomes from the ledger to the outbox in one transaction, so that none is lost and none doubled."""
    calls, people = transitions.take_unannounced(), cache(responsible_for)
    agents = Agent.objects.filter(pk__in={call.agent_id for call in calls})
    listening = {agent.pk for agent in agents if agent.settings.callback_url}
    # The agent's application neither made a signed-in person's call nor may read it.
    sessions = Session.objects.filter(pk__in={call.session_id for call in calls if call.agent_id in listening})
    signed_in = set(sessions.filter(chain=[]).exclude(client="").values_list("pk", flat=True))
    for call in calls:
        if call.agent_id in listening and call.session_id not in signed_in:
            # No grant is asked here, so the exit lets nothing of the system's through. The application polls for that.
            status = release(Outcome(Status(call.status)), None).status
            payload = {"id": str(call.id), "tool": call.tool, "status": status, "trace_id": call.trace_id}
            if call.resubmitted_as:
                payload["resubmitted_as"] = str(call.resubmitted_as)
            outbox.enqueue(Callback.name, [call.agent_id], payload, key=f"msg_{call.id.hex}_{call.status}")
        if call.dead and call.resubmitted_as:  # The agent has sent it again itself.
            transitions.clear(
                call, "call.resubmitted", by=f"agent:{call.agent}", resubmitted_as=str(call.resubmitted_as)
            )
            retract(dead_key(call.pk))
        elif call.dead:
            title = _("Nobody knows if a call of %s ran") if call.status == Status.UNKNOWN else _("A call of %s failed")
            notify(people(call.connector), title % call.tool, _letters(f"{call.id}/change/"), key=dead_key(call.pk))


def _letters(path: str) -> str:
    return f"{settings.REACH_PUBLIC_URL}/admin/gateway/deadletter/{path}"


def _secret(agent: Agent) -> str:
    context = f"callback:{agent.pk}"
    fresh = {"encrypted": crypto.encrypt(os.urandom(32), context)}
    encrypted = CallbackSecret.objects.get_or_create(agent=agent, defaults=fresh)[0].encrypted
    return f"whsec_{base64.b64encode(crypto.decrypt(bytes(encrypted), context)).decode()}"


@transaction.atomic
def callback_secret(agent: Agent, *, rotate: bool = False, by: Actor) -> str:
    """The secret that signs this agent's callbacks."""
    if rotate:
        CallbackSecret.objects.filter(agent=agent).delete()
    events.record(f"agent.callback_secret_{'rotated' if rotate else 'shown'}", actor=by, agent=agent.name)
    return _secret(agent)


class Callback(outbox.Channel):
    name = "callback"
    most = 20

    def address(self, target: str) -> tuple[str, Webhook] | None:
        agent = Agent.objects.filter(pk=target).first()
        return (agent.settings.callback_url, Webhook(_secret(agent))) if agent and agent.settings.callback_url else None

    def send(self, address: tuple[str, Webhook], messages: Sequence[Message]) -> list[str]:
        async def send_all() -> list[str]:
            async with build_client(origin=address[0]) as client:
                return await asyncio.gather(*(_post(client, *address, message) for message in messages))

        return asyncio.run(send_all())

    def gave_up(self, message: Message) -> None:
        call_id, tool = message.payload["id"], message.payload["tool"]
        events.record("callback.gave_up", actor="system", call_id=call_id, key=message.key, why=message.problem)
        # It may give up again after a person has resubmitted it, and that is news again.
        title, key = _("A callback about %s gave up") % tool, f"{dead_key(message.pk)}:{message.lease}"
        notify(responsible_for(tool.partition(".")[0]), title, _letters("?show=callbacks"), key=key)


async def _post(client: httpx.AsyncClient, url: str, signer: Webhook, message: Message) -> str:
    body, now = exactjson.dumps(message.payload), timezone.now()
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "agent-reach",
        "webhook-id": message.key,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(message.key, now, body),
    }
    try:
        async with asyncio.timeout(TIMEOUT), client.stream("POST", url, content=body, headers=headers) as reply:
            return "" if reply.is_success else f"The application answered {reply.status_code}."
    except (httpx.TransportError, TimeoutError) as exc:
        return f"The application did not answer ({type(exc).__name__})."
