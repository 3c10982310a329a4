"""People's own accounts in the company's systems: linking them, agreeing to agents, and keeping their tokens."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from audit import crypto, events, exactjson
from permissions.live import Caller
from permissions.models import LinkedAccount
from registry.adapters.http.auth import TOKEN_TIMEOUT, Issued, usable_for
from registry.catalogue import LiveConnector
from registry.models import Agent
from registry.settings import PRODUCTION
from registry.staff import Actor

RENEWAL_LEASE = timedelta(seconds=3 * TOKEN_TIMEOUT)


@dataclass(frozen=True)
class Tokens:
    """What an account held when it was read."""

    account: LinkedAccount
    access_token: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)

    @property
    def is_fresh(self) -> bool:
        renew_at = self.account.renew_at
        return bool(self.access_token) and (renew_at is None or timezone.now() < renew_at)


def link_url(caller: Caller, connector: str) -> str:
    """The page on which the session's user links an account. It refuses anyone else."""
    query = urlencode({"agent": caller.agent, "for": caller.person})
    return f"{settings.REACH_PUBLIC_URL}/me/accounts/{connector}/?{query}"


def redirect_uri(connector: str) -> str:
    """One for each connector, so that one system's code is never sent to another's token service."""
    return f"{settings.REACH_PUBLIC_URL}/me/accounts/{connector}/callback/"


def working(person: str, connector: LiveConnector) -> QuerySet[LinkedAccount]:
    """The person's account, if it was linked for the connector's present destination and has not lapsed."""
    return LinkedAccount.objects.filter(
        person=person, connector=connector.id, destination=connector.destination, lapsed=False
    )


def id_for(caller: Caller, connector: LiveConnector) -> str | None:
    """None unless the session's user has an account there, and has agreed that this agent uses it."""
    found = _usable(caller, connector).values_list("pk", flat=True).first()
    return str(found) if found else None


def tokens_for(caller: Caller, connector: LiveConnector) -> Tokens | None:
    account = _usable(caller, connector).select_related("user").first()
    if account is None:
        return None
    if account.encrypted is None:
        return Tokens(account)
    return Tokens(account, **exactjson.loads(crypto.decrypt(bytes(account.encrypted), account.context)))


@transaction.atomic
def link(person: str, connector: LiveConnector, agent: Agent, issued: Issued | None, *, by: User) -> LinkedAccount:
    """Replace the person's account, and let this agent use it. A token exchange begins with nothing `issued`.

    The account gets a new id, so a call that was approved for the earlier one does not run with this one.
    """
    User.objects.select_for_update(no_key=True).get(pk=by.pk)  # Two tabs may finish at once.
    earlier = LinkedAccount.objects.filter(person=person, connector=connector.id, environment=connector.environment)
    agreed = list(Agent.objects.filter(linked_accounts__in=earlier.filter(destination=connector.destination)))
    earlier.delete()
    account = LinkedAccount(
        person=person,
        user=by,
        connector_id=connector.id,
        environment=connector.environment,
        destination=connector.destination,
    )
    if issued:
        account.encrypted, account.renew_at = _encrypted(account, issued), _renew_at(issued)
    account.save(force_insert=True)
    account.agents.set(agreed)
    _record("account.linked", account, by)
    agree(account, agent, by=by)
    return account


@transaction.atomic
def agree(account: LinkedAccount, agent: Agent, *, by: Actor) -> None:
    if _lock(account) and not account.agents.contains(agent):
        account.agents.add(agent)
        _record("account.agreed", account, by, agent=agent.name)


@transaction.atomic
def withdraw(account: LinkedAccount, agent: Agent, *, by: Actor) -> None:
    if _lock(account) and account.agents.contains(agent):
        account.agents.remove(agent)
        _record("account.withdrawn", account, by, agent=agent.name)


@transaction.atomic
def unlink(accounts: QuerySet[LinkedAccount], *, by: Actor) -> None:
    for account in accounts.select_for_update(of=["self"]).order_by("pk"):
        _record("account.unlinked", account, by)
        account.delete()


def claim_renewal(tokens: Tokens) -> bool:
    """True for one caller in all processes, and only while these are still the account's tokens.

    Providers rotate refresh tokens, and many take a second use of one for theft.
    """
    free = Q(renewing_until=None) | Q(renewing_until__lt=Now())
    return bool(_unchanged(tokens).filter(free, lapsed=False).update(renewing_until=Now() + RENEWAL_LEASE))


def end_renewal(tokens: Tokens, issued: Issued | None) -> None:
    """Keep what was issued, if anything, and let others try again."""
    account = LinkedAccount.objects.filter(pk=tokens.account.pk)
    if issued is None:
        account.update(renewing_until=None)
    else:
        account.update(renewing_until=None, encrypted=_encrypted(tokens.account, issued), renew_at=_renew_at(issued))


def expire(tokens: Tokens) -> None:
    """The system refused the access token, so the next call renews it."""
    _unchanged(tokens).update(renew_at=timezone.now() - timedelta(minutes=1))  # Also by a node whose clock is behind.


@transaction.atomic
def lapse(tokens: Tokens) -> None:
    """The tokens cannot be renewed, so the person must link the account again."""
    if _unchanged(tokens).update(lapsed=True, encrypted=None):
        _record("account.lapsed", tokens.account, "system")


def _usable(caller: Caller, connector: LiveConnector) -> QuerySet[LinkedAccount]:
    return working(caller.person, connector).filter(agents=caller.agent_id, user__is_active=True)


def _unchanged(tokens: Tokens) -> QuerySet[LinkedAccount]:
    return LinkedAccount.objects.filter(pk=tokens.account.pk, encrypted=tokens.account.encrypted)


def _lock(account: LinkedAccount) -> bool:
    return LinkedAccount.objects.filter(pk=account.pk).select_for_update(no_key=True).first() is not None


def _encrypted(account: LinkedAccount, issued: Issued) -> bytes:
    tokens = {"access_token": issued.access_token, "refresh_token": issued.refresh_token}
    return crypto.encrypt(exactjson.dumps(tokens), account.context)


def _renew_at(issued: Issued) -> datetime | None:
    if issued.lifetime is None:
        return None
    return timezone.now() + timedelta(seconds=usable_for(issued.lifetime))


def _record(kind: str, account: LinkedAccount, by: Actor, **details: str) -> None:
    if account.environment != PRODUCTION:
        details["environment"] = account.environment
    name = account.connector.name
    events.record(kind, actor=by, connector=name, user=account.user.username, account=str(account.pk), **details)
