"""Maps an account to the identity that its sessions, calls and linked accounts belong to, and back."""

from allauth.socialaccount.models import SocialAccount
from django.contrib.auth.models import User
from django.db.models import QuerySet

from permissions.identity import LOCAL_ISSUER, Identity
from permissions.models import Session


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


def sessions_of(person: User) -> QuerySet[Session]:
    identity = identity_of(person)
    return Session.objects.filter(issuer=identity.issuer, subject=identity.subject)
