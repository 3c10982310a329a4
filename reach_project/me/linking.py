"""Linking one's own account in a system: by OAuth, with a typed token, or by agreeing to a token exchange."""

import base64
import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from asgiref.sync import async_to_sync
from django.contrib import messages
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from permissions import accounts
from permissions.models import LinkedAccount
from reach_project.login.identities import identity_of, sessions_of
from reach_project.me.base import home, page, person, view
from reach_project.signin import access
from registry.adapters.base import Fault
from registry.adapters.http.auth import Issued, TokenRefused, request_token
from registry.adapters.http.config import HttpConfig, TokenExchange, UserOAuth2, UserSecret
from registry.catalogue import LiveConnector
from registry.models import Agent, Connector

PENDING = "me.linking"  # In the browser's session: the authorization requests that it has begun, by their `state`.
PENDING_SECONDS = 900
MOST_PENDING = 10
MAX_TOKEN = 8000


@dataclass(frozen=True)
class Target:
    """A connector with personal accounts, in the environment of an agent that is to use one."""

    agent: Agent
    connector: LiveConnector

    @property
    def url(self) -> str:
        return f"{reverse('me_link', args=[self.connector.name])}?{urlencode({'agent': self.agent.name})}"

    @property
    def address(self) -> str:
        assert isinstance(self.connector.config, HttpConfig)
        return self.connector.config.base_url


def _agents(me: User) -> QuerySet[Agent]:
    """Those that the person may sign in to, and those that have opened a session for them."""
    allowed = [agent.pk for agent in access.agents_for(me)]
    return Agent.objects.filter(Q(pk__in=allowed) | Q(pk__in=sessions_of(me).filter(ended_at=None).values("agent")))


def _live(row: Connector, environment: str) -> LiveConnector | None:
    """None unless the connector has personal accounts in this environment."""
    connector = LiveConnector(row, list(row.secrets.all())).environments.get(environment)
    return connector if connector and connector.personal_auth else None


def _target(me: User, agent_name: str, connector_name: str) -> Target | None:
    agent = next((each for each in _agents(me) if each.name == agent_name), None)
    row = Connector.objects.filter(name=connector_name).first()
    if not (agent and row):
        return None
    connector = _live(row, agent.settings.environment)
    return Target(agent, connector) if connector else None


def overview(me: User) -> tuple[list[tuple[LinkedAccount, bool]], list[Target]]:
    """The person's accounts, each with whether it works, and what their agents have tools for and no account."""
    found, covered = [], set()
    for account in me.linked_accounts.select_related("connector").prefetch_related("agents").order_by("linked_at"):
        connector = _live(account.connector, account.environment)
        works = connector is not None and connector.destination == account.destination and not account.lapsed
        found.append((account, works))
        if works:
            covered |= {(agent.pk, account.connector_id, account.environment) for agent in account.agents.all()}
    missing = []
    for agent in _agents(me):
        environment = agent.settings.environment
        for row in Connector.objects.filter(tools__grants__role__agents=agent).distinct().prefetch_related("secrets"):
            connector = _live(row, environment)
            if connector and (agent.pk, row.pk, environment) not in covered:
                missing.append(Target(agent, connector))
    return found, missing


@sensitive_post_parameters()
@view("GET", "POST")
def link(request: HttpRequest, connector: str) -> HttpResponse:
    me = person(request)
    key = identity_of(me).key
    if request.GET.get("for", key) != key:
        return _refuse(request, _("This link is for someone else. Only they can use it, with their own login."), 403)
    target = _target(me, request.GET.get("agent", ""), connector)
    if target is None:
        return _refuse(request, _("None of your agents uses an account of yours there."), 404)
    scheme, account = target.connector.personal_auth, accounts.working(key, target.connector).first()
    context: dict[str, Any] = {"target": target, "scheme": scheme, "account": account}
    if request.method == "GET":
        return page(request, "link", **context)
    if request.POST.get("destination") != target.connector.destination:
        messages.error(request, _("This connector was changed since you opened the page, so nothing was done."))
        return page(request, "link", 409, **context)

    if account and "agree" in request.POST:
        accounts.agree(account, target.agent, by=me)
    elif isinstance(scheme, UserOAuth2):
        # A page that moves on by itself: browsers let a form's redirects lead only to our own pages.
        return page(request, "onward", target=target, url=_begin(request, target, scheme))
    elif isinstance(scheme, TokenExchange):
        accounts.link(key, target.connector, target.agent, None, by=me)
    elif isinstance(scheme, UserSecret):
        token = _typed_token(request, scheme)
        if token is None:
            messages.error(request, _("Fill in each field, with one line of plain characters. Nothing was saved."))
            return page(request, "link", 400, **context)
        accounts.link(key, target.connector, target.agent, Issued(token), by=me)
    return _done(request, target)


def _typed_token(request: HttpRequest, scheme: UserSecret) -> str | None:
    token, username = request.POST.get("token", "").strip(), request.POST.get("username", "").strip()
    if not (0 < len(token) <= MAX_TOKEN and token.isprintable()):
        return None
    if scheme.scheme != "basic":
        return token if token.isascii() else None
    if not (0 < len(username) <= MAX_TOKEN and username.isprintable()) or ":" in username:
        return None
    return f"{username}:{token}"


def _begin(request: HttpRequest, target: Target, scheme: UserOAuth2) -> str:
    """The address of the system's consent page. Only this browser's login can complete what begins there."""
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
    begun = {
        "agent": target.agent.name,
        "connector": target.connector.name,
        "destination": target.connector.destination,
        "verifier": verifier,
        "until": time.time() + PENDING_SECONDS,
    }
    earlier = list(request.session.get(PENDING, {}).items())[1 - MOST_PENDING :]
    request.session[PENDING] = dict(earlier) | {state: begun}
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    query = {
        "response_type": "code",
        "client_id": scheme.client_id,
        "redirect_uri": accounts.redirect_uri(target.connector.name),
        "state": state,
        "code_challenge": challenge,
        "code_challenge_method": "S256",
        "scope": scheme.scope,
        "audience": scheme.audience,
        "resource": scheme.resource,
        **scheme.authorize_params,
    }
    return f"{scheme.authorize_url}?{urlencode({name: value for name, value in query.items() if value})}"


@view("GET")
def linked(request: HttpRequest, connector: str) -> HttpResponse:
    """Where the system sends the browser back to."""
    me, pending = person(request), dict(request.session.get(PENDING, {}))
    begun = pending.pop(request.GET.get("state", ""), None)
    request.session[PENDING] = pending
    if begun is None or begun["connector"] != connector or begun["until"] < time.time():
        return _refuse(request, _("This link was not begun with this login, is too old, or was already used."), 403)
    target = _target(me, begun["agent"], connector)
    if target is None or target.connector.destination != begun["destination"]:
        return _refuse(request, _("This connector was changed since you opened the page, so nothing was done."), 409)
    if not request.GET.get("code"):
        return _refuse(request, _("The system gave no access, so nothing was linked."), 403, again=target.url)

    config, scheme = target.connector.config, target.connector.personal_auth
    assert isinstance(config, HttpConfig) and isinstance(scheme, UserOAuth2)
    form = {
        "grant_type": "authorization_code",
        "code": request.GET["code"],
        "redirect_uri": accounts.redirect_uri(target.connector.name),
        "code_verifier": begun["verifier"],
        "resource": scheme.resource,
    }
    try:
        issued = async_to_sync(request_token)(scheme, config, target.connector.secrets, form)
    except Fault as fault:
        cause = f"{fault} {fault.code}" if isinstance(fault, TokenRefused) else str(fault)
        return _refuse(request, _("The account could not be linked. %s") % cause, 502, again=target.url)
    accounts.link(identity_of(me).key, target.connector, target.agent, issued, by=me)
    return _done(request, target)


@view("POST")
def unlink(request: HttpRequest, account_id: UUID) -> HttpResponse:
    accounts.unlink(person(request).linked_accounts.filter(pk=account_id), by=person(request))
    messages.success(
        request, _("Unlinked. The gateway no longer has that token; you may also revoke it in the system.")
    )
    return home()


@view("POST")
def withdraw(request: HttpRequest, account_id: UUID, agent_id: int) -> HttpResponse:
    for account in person(request).linked_accounts.filter(pk=account_id):
        for agent in account.agents.filter(pk=agent_id):
            accounts.withdraw(account, agent, by=person(request))
    messages.success(request, _("That agent no longer uses the account."))
    return home()


def _done(request: HttpRequest, target: Target) -> HttpResponse:
    names = {"agent": target.agent.name, "connector": target.connector.name}
    messages.success(request, _("%(agent)s now acts as you in %(connector)s. Ask it to try again.") % names)
    return home()


def _refuse(request: HttpRequest, text: str, status: int, again: str = "") -> HttpResponse:
    return page(request, "refused", status, text=text, again=again)
