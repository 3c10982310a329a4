"""Opens, renews and ends the sessions of signed-in people.

A connection's session exists from the moment of consent, and every code and token only renews it. So whatever ends a
session also ends them. The session's `expires_at` is when refreshing stops; its `exp` claim is when the token does.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from gateway.services import kill_switches
from permissions import sessions
from permissions.live import Caller
from permissions.models import Session
from permissions.sessions import SessionRefused
from reach_project.login.identities import identity_of
from reach_project.signin import access
from reach_project.signin.models import Client, Connection, Member
from registry.adapters.base import JSON
from registry.models import Agent
from registry.services import lock_policy
from registry.staff import Actor

PROVIDER_LIFETIME = timedelta(hours=12)  # How long the identity provider's word about a person is believed.
LOCAL_LIFETIME = timedelta(days=30)  # How long a local person's client may go without a refresh.


def live(user: User | None = None) -> QuerySet[Connection]:
    """The connections that have a token or can get one, of one person or of all."""
    found = Connection.objects.filter(
        session__ended_at=None, session__expires_at__gt=timezone.now(), refreshed_at__isnull=False
    )
    if user:
        found = found.filter(user=user)
    return found.select_related("user", "client", "session__agent")


@transaction.atomic
def connect(
    person: User,
    groups: Collection[str] | None,
    agent: Agent,
    client: Client,
    registration_id: str,
    *,
    grant_id: str | None = None,
    redirect_uri: str = "",
) -> Connection:
    """A connection with no token yet. `groups` are an assertion's, or None for the stored ones.

    Raises `SessionRefused`.
    """
    lock_policy()  # So that a change to the person, the agent or the client either refuses this session or ends it.
    person.refresh_from_db()
    client.refresh_from_db()
    if groups is None:
        groups = access.groups_of(person)
    if not person.is_active or client.blocked or agent not in access.agents_of_groups(groups):
        raise SessionRefused("This person may not use that agent from this client.", "invalid_grant")
    lifetime = timedelta(seconds=settings.IDP_OIDC_AUTHORIZATION_CODE_EXPIRES_IN)
    claims = _claims(person, groups, timezone.now() + lifetime)
    session, _unused = sessions.open_session(agent, user=person.username, claims=claims, client=client.key)
    return Connection.objects.create(
        session=session,
        user=person,
        client=client,
        registration_id=registration_id,
        grant_id=grant_id,
        redirect_uri=redirect_uri,
    )


@transaction.atomic
def renew(connection: Connection, token: str, groups: Collection[str] | None = None) -> int:
    """Make `token` the session's, and return the seconds that it lasts. `groups` are as in `connect`.

    Raises `SessionRefused`.
    """
    # Locked, so that ending the session either refuses this or ends the new token too.
    session = Session.objects.select_for_update(no_key=True).get(pk=connection.pk)
    now = timezone.now()
    end = now + PROVIDER_LIFETIME
    if groups is None:
        member = Member.objects.get(user=connection.user)
        groups, end = member.groups, _end_for(member, now)
    if session.ended_at or min(session.expires_at, end) <= now:
        raise SessionRefused("This sign-in has ended. Sign in again.", "invalid_grant")
    token_end = min(end, now + timedelta(seconds=settings.REACH_SIGN_IN_TOKEN_SECONDS))
    sessions.renew(session, token, _claims(connection.user, groups, token_end), end)
    connection.refreshed_at = now
    connection.save(update_fields=["refreshed_at"])
    return int(token_end.timestamp()) - int(now.timestamp())


def would_be(person: User, agent: Agent) -> Caller:
    """The session that this person would get, to ask the policy about."""
    now = timezone.now()
    claims = _claims(person, access.groups_of(person), now)
    identity = identity_of(person)
    return Caller(
        "", agent.pk, agent.name, person.username, claims=claims, opened_at=now, identity=identity, client="any"
    )


def _end_for(member: Member, now: datetime) -> datetime:
    if member.checked_at:
        return member.checked_at + PROVIDER_LIFETIME
    return now + LOCAL_LIFETIME


def _claims(person: User, groups: Collection[str], until: datetime) -> JSON:
    identity = identity_of(person)
    claims = {
        "iss": identity.issuer,
        "sub": identity.subject,
        "exp": int(until.timestamp()),
        "preferred_username": person.username,
        "groups": sorted(groups),
    }
    if person.email:
        claims["email"] = person.email
    return claims


def disconnect(connections: QuerySet[Connection], *, by: Actor, why: str = "Its client was disconnected.") -> int:
    return kill_switches.end_sessions(Session.objects.filter(pk__in=connections.values("pk")), by=by, why=why)


def disconnect_outsiders(agent: Agent) -> None:
    """End the connections of those whom the agent's `sign_in` does not name."""
    theirs = agent.sessions.filter(ended_at=None, connection__isnull=False)
    outside = [session.pk for session in theirs if not access.admits(agent, session.as_caller().groups)]
    if outside:
        disconnect(Connection.objects.filter(pk__in=outside), by="system", why="Its user may no longer use this agent.")


@transaction.atomic
def set_groups(person: User, groups: Collection[str], *, checked_at: datetime | None = None, by: Actor) -> None:
    """A session's claims do not change under it, so other groups end the person's connections."""
    lock_policy()
    wanted = sorted(set(groups))
    member, created = Member.objects.get_or_create(user=person)
    if not created and member.groups != wanted:
        disconnect(person.connections.all(), by=by, why="Its user's groups were changed.")
    member.groups, member.checked_at = wanted, checked_at
    member.save()
