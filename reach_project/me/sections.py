"""The sections of /me/, in order. Each is a function of the person, and a template in `templates/me/sections/`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from approvals.models import Approval
from audit.models import Event
from gateway.api.mcp import clients
from gateway.holds import confirmations, held_calls
from gateway.holds.held_calls import HeldCall
from gateway.models import STATUSES, Call
from permissions import memory
from permissions.access import ACCESS, MAX_REASON
from reach_project.login.identities import identity_of, sessions_of
from reach_project.me import linking
from reach_project.signin import access, connections
from reach_project.signin.models import Client

RECENT_CALLS = 20
RECENT_SESSIONS = 50
RECENT_REQUESTS = 10
EVENTS_PER_CALL = 10
TONES = {"succeeded": "good", "approved": "good", "failed": "bad", "refused": "bad", "rejected": "bad"}


@dataclass(frozen=True)
class Section:
    name: str  # Of its template and its anchor.
    title: str
    data: Any

    @property
    def template(self) -> str:
        return f"me/sections/{self.name}.html"


def waiting(person: User) -> Section | None:
    approvals = list(confirmations.waiting_for(identity_of(person).key).select_related("agent").order_by("created_at"))
    if not approvals:
        return None
    calls = Call.objects.defer("request").in_bulk([approval.pk for approval in approvals])
    rows = [
        (approval, shown, held_calls.origins(calls[approval.pk])) for approval, shown in HeldCall().values(approvals)
    ]
    return Section("waiting", _("Waiting for your confirmation"), rows)


def labels(person: User) -> Section | None:
    """For each agent and client, connected or not: labels outlast a sign-in."""
    signed_in = sessions_of(person).filter(chain=[]).exclude(client="").select_related("agent")
    sessions = list(signed_in.order_by("agent_id", "client", "-created_at").distinct("agent_id", "client"))
    names = dict(Client.objects.filter(key__in=[each.client for each in sessions]).values_list("key", "name"))
    rows = [
        (session, names.get(session.client, session.client), memory.origins(session.memory))
        for session in sessions
        if memory.holds_anything(session.memory)
    ]
    if not rows:
        return None
    return Section("labels", _("What your agents have read"), rows)


def connect(person: User) -> Section:
    data = {
        "url": f"{settings.REACH_PUBLIC_URL}/mcp",
        "agents": list(access.agents_for(person)),
        "clients": clients.settings_for(None),
    }
    return Section("connect", _("Connect a client"), data)


def connected(person: User) -> Section:
    live = connections.live(person).order_by("-refreshed_at")
    return Section("connected", _("Connected clients"), list(live))


def linked(person: User) -> Section | None:
    accounts, missing = linking.overview(person)
    if not (accounts or missing):
        return None
    return Section("linked", _("Linked accounts"), {"accounts": accounts, "missing": missing})


def calls(person: User) -> Section:
    """From the audit log, since the ledger keeps no call that was refused."""
    sessions = sessions_of(person).order_by("-expires_at").values_list("pk", flat=True)[:RECENT_SESSIONS]
    events = Event.objects.filter(session_id__in=[str(pk) for pk in sessions], type__startswith="call.")
    latest: dict[object, Event] = {}
    for event in events.exclude(status="").order_by("-id")[: RECENT_CALLS * EVENTS_PER_CALL]:
        if "lookup_for" not in event.details:
            latest.setdefault(event.call_id, event)
    labels = dict(STATUSES)
    rows = [
        {"event": event, "status": labels.get(event.status, event.status), "tone": TONES.get(event.status, "warn")}
        for event in list(latest.values())[:RECENT_CALLS]
    ]
    return Section("calls", _("Recent calls"), rows)


def ask(person: User) -> Section | None:
    agents = list(access.agents_for(person))
    if not agents:
        return None
    asked = Approval.objects.filter(kind=ACCESS.kind, agent__in=agents, user=person.username).order_by("-created_at")
    rows = [(approval, TONES.get(approval.state, "warn")) for approval in asked[:RECENT_REQUESTS]]
    return Section("ask", _("Ask for a tool"), {"agents": agents, "asked": rows, "max_reason": MAX_REASON})


SECTIONS: list[Callable[[User], Section | None]] = [waiting, labels, connect, connected, linked, calls, ask]
