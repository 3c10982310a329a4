"""Opens and continues sessions. A token is shown once and stored as a hash."""

import re
from datetime import datetime, timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import CharField
from django.db.models.functions import Cast
from django.utils import timezone

from audit import events
from permissions.claims import no_later_than_jwt
from permissions.identity import LOCAL_ISSUER, Identity
from permissions.live import Caller, forbidden_name
from permissions.models import Mark, Session
from registry import secrets, services
from registry.adapters.base import JSON, BadConfig
from registry.models import Agent
from registry.staff import Actor

LIFETIME = timedelta(hours=2)
CLOCK_SKEW = timedelta(minutes=5)  # Between nodes.
MAX_DAYS = 90
TOKEN_PREFIX = "reach_at"
MAX_SCOPE = 200

_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{0,200}")
_SUBJECT = re.compile(r"[^\x00\ud800-\udfff]{1,255}")
_PATTERN = re.compile(r"[A-Za-z0-9_.*-]{1,320}")


class SessionRefused(Exception):
    def __init__(self, message: str, code: str = "invalid_request", retry_after: int = 5) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.code = code  # As OAuth 2 names it.


def claimed(agent: Agent, claims: JSON, user: str = "", tenant: str = "") -> tuple[str, str]:
    """The user and tenant that a JWT proves. The application may repeat them, but not name others."""
    provider = agent.settings.identity_provider
    assert provider is not None
    proven = []
    for claim, asserted in ((provider.user_claim, user), (provider.tenant_claim, tenant)):
        value = claims.get(claim) if claim else asserted
        if claim and (type(value) not in (str, int) or value == ""):
            raise SessionRefused(f"The user's token has no claim '{claim}'.", "invalid_grant")
        if asserted not in ("", str(value)):
            raise SessionRefused(f"The request contradicts the claim '{claim}' of the user's token.", "invalid_grant")
        proven.append(str(value))
    return proven[0], proven[1]


@transaction.atomic
def open_session(
    agent: Agent,
    *,
    user: str = "",
    tenant: str = "",
    scene: str = "",
    scope: str | None = None,
    claims: JSON | None = None,
    lifetime: timedelta = LIFETIME,
    by: Actor | None = None,
    parent: Session | None = None,
    trace_id: str = "",
    client: str = "",
) -> tuple[Session, str]:
    """Return the session and its token, or raise `SessionRefused`.

    With a `client`, its user has signed in here, and `claims` are our own. Otherwise they are those of a JWT.
    """
    identity = None
    if client:
        assert claims is not None
        identity = Identity(claims["iss"], claims["sub"])
    elif claims is not None:
        user, tenant = claimed(agent, claims, user, tenant)
        identity = _identity_in(claims, user)
    if parent:
        identity, client = parent.identity, parent.client
    if not all(_NAME.fullmatch(name) for name in (user, tenant, scene)):
        raise SessionRefused("A user, tenant or scene has at most 200 characters, and no control character.")
    signs_in = client and not parent  # `sign_in` allows its user, whatever the agent's `user` says.
    if not signs_in and (key := forbidden_name(agent.settings, user, tenant, scene)):
        setting = "user: asserted" if key == "user" else f"{key}s"
        raise SessionRefused(f"This agent's sessions may not name that {key}. Staff allow it with `{setting}`.")
    patterns = None if scope is None else scope.split()
    if patterns and (len(patterns) > MAX_SCOPE or not all(map(_PATTERN.fullmatch, patterns))):
        raise SessionRefused(
            f"A scope is up to {MAX_SCOPE} tool names, or patterns such as erp.*, with spaces between.", "invalid_scope"
        )
    token = secrets.generate(TOKEN_PREFIX)
    # A delegation sets the lifetime of its session itself.
    expires_at = timezone.now() + lifetime if parent else _expiry(lifetime, claims)
    session = Session(
        token_hash=secrets.hash_of(token),
        agent=agent,
        user=user,
        tenant=tenant,
        scene=scene,
        scope=patterns,
        expires_at=expires_at,
        parent=parent,
        chain=[*parent.chain, parent.agent.name] if parent else [],
        trace_id=trace_id,
        client=client,
    )
    if identity:
        session.issuer, session.subject = identity.issuer, identity.subject
    session.keep(claims)
    session.save(force_insert=True)
    events.record(
        "session.opened",
        actor=by or f"agent:{agent.name}",
        session_id=session.id,
        agent=agent.name,
        user=user,
        tenant=tenant,
        scene=scene or None,
        scope=patterns,
        trace_id=trace_id,
        chain=[*session.chain, agent.name] if parent else None,
        user_verified=claims is not None if user else None,
        client=client or None,
        long_token_until=session.expires_at.isoformat() if by else None,
    )
    return session, token


def _identity_in(claims: JSON, user: str) -> Identity:
    identity = Identity(claims["iss"].rstrip("/"), str(claims.get("sub") or user))
    if identity.issuer == LOCAL_ISSUER or not _SUBJECT.fullmatch(identity.subject):
        raise SessionRefused("The user's token has an `iss` or `sub` that cannot name a person.", "invalid_grant")
    return identity


def _expiry(lifetime: timedelta, claims: JSON | None) -> datetime:
    now = timezone.now()
    expires_at = no_later_than_jwt(now + lifetime, claims)
    if claims is not None and expires_at <= now:  # The signature check's leeway lets a just-expired JWT through.
        raise SessionRefused("The user's token has expired.", "invalid_grant")
    return expires_at


@transaction.atomic
def continue_session(
    agent: Agent, session_id: str, claims: JSON | None, *, user: str, tenant: str, scene: str, scope: str | None
) -> tuple[Session, str]:
    """Give a session, expired or not, a new token. A verified one takes the claims and expiry of a fresh JWT.

    Raises `SessionRefused`.
    """
    own = agent.sessions.filter(ended_at=None, claims__isnull=claims is None, chain=[], client="")
    own = own.filter(expires_at__lte=timezone.now() + LIFETIME + CLOCK_SKEW)  # A long token is staff's to replace.
    try:
        # Locked, so that ending the session either refuses this or ends the new token too.
        session = own.select_for_update(no_key=True).get(pk=session_id)
    except (Session.DoesNotExist, ValidationError):
        raise SessionRefused("This agent has no such session to continue. Open a new one.", "invalid_grant") from None
    identity = None
    if claims is not None:
        provider = agent.settings.identity_provider
        assert provider is not None
        if not provider.tenant_claim:
            tenant = tenant or session.tenant
        user, tenant = claimed(agent, claims, user, tenant)
        identity = _identity_in(claims, user)
    elif forbidden_name(agent.settings, session.user, session.tenant, session.scene):
        raise SessionRefused("This agent may no longer name that session's user, tenant or scene.", "invalid_grant")
    else:
        user, tenant = user or session.user, tenant or session.tenant
    if (user, tenant, identity) != (session.user, session.tenant, session.identity):
        raise SessionRefused("That session is for another user or tenant.", "invalid_grant")
    if scene not in ("", session.scene) or (scope is not None and scope.split() != session.scope):
        raise SessionRefused("A session keeps its scene and scope. Open a new one for others.")

    token = secrets.generate(TOKEN_PREFIX)
    renew(session, token, claims, _expiry(LIFETIME, claims))
    return session, token


def renew(session: Session, token: str, claims: JSON | None, until: datetime) -> None:
    """Give a session, which the caller has locked, a new token that lasts until its claims' `exp`."""
    session.token_hash, session.expires_at = secrets.hash_of(token), until
    session.keep(claims)
    session.save(update_fields=["token_hash", "expires_at", "claims"])
    events.record(
        "session.continued",
        actor=f"agent:{session.agent.name}",
        session_id=session.id,
        agent=session.agent.name,
        user=session.user,
        tenant=session.tenant,
        until=events.timestamp(no_later_than_jwt(until, claims)),
    )


def user_claims(caller: Caller) -> JSON:
    """The claims of the JWT that proved the session's user. A delegated session gets them from its ancestors."""
    if caller.client:  # A signed-in user has no JWT. They have an account here, and `user` is its name.
        return {}
    if caller.claims or not caller.chain:
        return caller.claims or {}
    session = Session.objects.get(pk=caller.id)
    while session.parent and not session.claims:
        session = session.parent
    return session.as_caller().claims or {}


@transaction.atomic
def issue_long_token(
    agent: Agent, *, days: int, user: str = "", tenant: str = "", scene: str = "", by: Actor
) -> tuple[Session, str]:
    """A session for a client that can only send a fixed header. Raises `BadConfig`."""
    services.lock_policy()  # So that a suspension either refuses this session or ends it.
    agent = Agent.objects.get(pk=agent.pk)
    if not 1 <= days <= MAX_DAYS:
        raise BadConfig(f"A long token lasts from 1 to {MAX_DAYS} days.")
    if agent.suspended:
        raise BadConfig("This agent is suspended.")
    if agent.settings.user == "verified":
        raise BadConfig("This agent must prove its user for each session, so it cannot have a long token.")
    try:
        return open_session(agent, user=user, tenant=tenant, scene=scene, lifetime=timedelta(days=days), by=by)
    except SessionRefused as refused:
        raise BadConfig(str(refused)) from None


def is_long_token(session: Session) -> bool:
    """No other session that nobody signed in to lasts this long."""
    return not session.client and session.expires_at > timezone.now() + LIFETIME + CLOCK_SKEW


def purge() -> None:
    """Delete old sessions. A call needs its session for up to 30 days of approval and a week as a dead letter."""
    old = Session.objects.filter(expires_at__lt=timezone.now() - timedelta(days=40))
    with transaction.atomic():
        # Locked, or one that is continued just now would lose its labels. A signed-in person's are no session's own.
        ids = old.select_for_update().values(memory=Cast("pk", CharField()))
        Mark.objects.filter(memory__in=ids).delete()
        old.delete()
