"""Opens sessions. A token is shown once and stored as a hash."""

import re
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from audit import events
from permissions.models import Session
from permissions.policy import forbidden_name
from registry import secrets
from registry.models import Agent

LIFETIME = timedelta(hours=2)
TOKEN_PREFIX = "reach_at"
MAX_SCOPE = 200

_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{0,200}")
_PATTERN = re.compile(r"[A-Za-z0-9_.*-]{1,320}")


class SessionRefused(Exception):
    def __init__(self, message: str, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.code = code  # As OAuth 2 names it.


@transaction.atomic
def open_session(
    agent: Agent, *, user: str = "", tenant: str = "", scene: str = "", scope: str | None = None
) -> tuple[Session, str]:
    """Return the session and its token, or raise `SessionRefused`."""
    if not all(_NAME.fullmatch(name) for name in (user, tenant, scene)):
        raise SessionRefused("A user, tenant or scene has at most 200 characters, and no control character.")
    if key := forbidden_name(agent.settings, user, tenant, scene):
        setting = "user: asserted" if key == "user" else f"{key}s"
        raise SessionRefused(f"This agent's sessions may not name that {key}. Staff allow it with `{setting}`.")
    patterns = None if scope is None else scope.split()
    if patterns and (len(patterns) > MAX_SCOPE or not all(map(_PATTERN.fullmatch, patterns))):
        raise SessionRefused(
            f"A scope is up to {MAX_SCOPE} tool names, or patterns such as erp.*, with spaces between.", "invalid_scope"
        )
    token = secrets.generate(TOKEN_PREFIX)
    session = Session.objects.create(
        token_hash=secrets.hash_of(token),
        agent=agent,
        user=user,
        tenant=tenant,
        scene=scene,
        scope=patterns,
        expires_at=timezone.now() + LIFETIME,
    )
    events.record(
        "session.opened",
        actor=f"agent:{agent.name}",
        session_id=session.id,
        agent=agent.name,
        user=user,
        tenant=tenant,
        scene=scene or None,
        scope=patterns,
    )
    return session, token


def purge() -> None:
    """A call can wait 30 days for approval and a week as a dead letter, and needs its session all that time."""
    Session.objects.filter(expires_at__lt=timezone.now() - timedelta(days=40)).delete()
