"""Maps an account to the identity that its sessions, calls and linked accounts belong to, and back."""

from dataclasses import replace

from allauth.socialaccount.models import SocialAccount
from django.contrib.auth.models import User
from django.db.models import QuerySet

from permissions.identity import LOCAL_ISSUER, Identity
from permissions.live import Caller
from permissions.models import Session
from registry.models import Agent


def identity_of(person: User) -> Identity:
    link = SocialAccount.objects.filter(user=person).first()
    if link:
        return Identity(link.provider, link.uid)
    return Identity(LOCAL_ISSUER, person.username)


def user_of(identity: Identity) -> User | None:
    """None for someone whom only an application's JWT has named."""
    if identity.issuer == LOCAL_ISSUER:
        return User.objects.filter(username=identity.subject, socialaccount=None).first()
    return User.objects.filter(socialaccount__provider=identity.issuer, socialaccount__uid=identity.subject).first()


def identified(described: Caller, agent: Agent) -> Caller:
    """A session that staff have only described, with the identity that a real one would have."""
    provider, claims = agent.settings.identity_provider, described.claims
    if described.client:
        person = User.objects.filter(username=described.user).first()
        return replace(described, identity=identity_of(person) if person else Identity(LOCAL_ISSUER, described.user))
    if provider and claims is not None:
        subject = str(claims.get("sub") or described.user)
        return replace(described, identity=Identity(provider.issuer.rstrip("/"), subject))
    return described


def sessions_of(person: User) -> QuerySet[Session]:
    identity = identity_of(person)
    return Session.objects.filter(issuer=identity.issuer, subject=identity.subject)
