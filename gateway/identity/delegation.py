"""One agent hands a task to another, which exchanges the delegation for a session of its own."""

import base64
import time
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit import crypto, exactjson
from gateway.domain.calls import Authorized
from gateway.domain.states import Status
from gateway.ledger.stored import Stored
from gateway.models import Call
from permissions import memory
from permissions.claims import no_later_than_jwt
from permissions.models import Session
from permissions.sessions import LIFETIME, SessionRefused, open_session
from registry.models import Agent

TOKEN_TYPE = "urn:agent-reach:delegation"
PREFIX = "reach_dg_"


def issue(call: Authorized, seconds: float) -> str:
    """Of use only to the agent that the tool names, with its client secret, while this call runs."""
    terms = {"call": call.request.id, "to": call.tool.traits["delegates_to"], "until": int(time.time() + seconds) + 1}
    return PREFIX + base64.urlsafe_b64encode(crypto.encrypt(exactjson.dumps(terms), "delegation")).decode()


@transaction.atomic
def exchange(agent: Agent, token: str, *, user: str, tenant: str, scene: str, scope: str | None) -> tuple[Session, str]:
    """A session with this agent's grants, for the user and tenant of the task. Raises `SessionRefused`."""
    try:
        terms = exactjson.loads(crypto.decrypt(base64.urlsafe_b64decode(token.removeprefix(PREFIX)), "delegation"))
    except (ValueError, crypto.WrongKey):
        raise SessionRefused("This is no delegation from this gateway.", "invalid_grant") from None
    if terms["to"] != agent.name:
        raise SessionRefused("This delegation is for another agent.", "invalid_grant")
    call = Call.objects.filter(pk=terms["call"], status=Status.RUNNING).defer("facts").first()
    # Locked, so that ending the first session either refuses this one or ends it too.
    live = Session.objects.filter(ended_at=None).select_related("agent").select_for_update(of=["self"], no_key=True)
    parent, left = call and live.filter(pk=call.session_id).first(), terms["until"] - time.time()
    if not (call and parent) or left <= 0:
        raise SessionRefused("The task is no longer open.", "invalid_grant")
    if user not in ("", parent.user) or tenant not in ("", parent.tenant):
        raise SessionRefused("A delegation carries its own user and tenant.", "invalid_grant")
    if agent.settings.environment != parent.agent.settings.environment:
        raise SessionRefused("A delegation stays in the environment of the agent that made it.", "invalid_grant")

    now = timezone.now()
    end = now + min(LIFETIME, timedelta(seconds=left))
    # A held call runs after its JWT has run out, and so must its task. A parent's own deadline is part of `left`.
    # A signed-in user's session outlasts each of its tokens.
    if not (call.held or parent.chain or parent.client):
        end = no_later_than_jwt(end, parent.as_caller().claims)
    if end <= now:
        raise SessionRefused("The token of the task's user has expired.", "invalid_grant")

    claims, provider = None, agent.settings.identity_provider
    if provider and agent.settings.user == "verified":
        claims = parent.as_caller().claims
        if not claims or str(claims.get("iss")).rstrip("/") != provider.issuer.rstrip("/"):
            raise SessionRefused("This agent's identity provider did not verify the task's user.", "invalid_grant")
    session, issued = open_session(
        agent,
        user=parent.user,
        tenant=parent.tenant,
        scene=scene,
        scope=scope,
        claims=claims,
        lifetime=end - now,
        parent=parent,
        trace_id=call.trace_id,
    )
    had = Stored.of(call).labels if call.request else ()
    memory.hand_down(parent, session, tool=call.tool, call=str(call.id), had=had)
    return session, issued


def update_peer(call: Authorized) -> None:
    """Before a task is sent. The other agent may work on it in a session that it opened for an earlier turn."""
    caller = call.request.caller
    for session in _sessions_of_peer(call).filter(ended_at=None, expires_at__gt=timezone.now()):
        memory.hand_down(caller, session, tool=call.tool.name, call=call.request.id, had=caller.labels)


def remembered_by_peer(call: Authorized) -> tuple[frozenset[str], frozenset[str]]:
    """The labels of the other agent's sessions, and the digests of their credentials."""
    memories = [session.memory for session in _sessions_of_peer(call)]
    return memory.labels_of(memories), memory.credentials_of(*memories)


def _sessions_of_peer(call: Authorized) -> QuerySet[Session]:
    """Those that the other agent has opened for this session's tasks."""
    return Session.objects.filter(parent__id=call.request.caller.id, agent__name=call.tool.traits["delegates_to"])
