"""The authorization endpoint: a person logs in, sees what a client asks for, and allows or denies it."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode, urlsplit

from allauth.idp.oidc.internal.oauthlib.utils import get_validator_context
from allauth.idp.oidc.models import Client as Registration
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from oauthlib.common import add_params_to_uri
from oauthlib.oauth2 import OAuth2Error

from gateway.discovery.tool_listing import ToolListing
from permissions import snapshot
from permissions.sessions import SessionRefused
from reach_project.login import accounts, attempts, headers, oidc
from reach_project.login.pages import TOO_MANY
from reach_project.signin import access, addresses, clients, connections, documents, server
from reach_project.signin.models import Client, Member
from registry.models import Agent, Tool
from registry.services import lock_policy

# A connection lasts 12 hours from the provider's word, so one made on an older login would soon end.
RECENT_LOGIN = timedelta(hours=1)

_FIELDS = ("client_id", "redirect_uri", "response_type", "state", "code_challenge", "code_challenge_method")
_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
# Browsers apply `form-action` to each redirect after the POST, and the client decides where those lead.
_POLICY = headers.POLICY.replace("form-action 'self'; ", "")


@dataclass(frozen=True)
class Asked:
    """A request whose client and redirect address are known to be good."""

    registration: Registration
    fields: dict[str, str]

    @property
    def uri(self) -> str:
        return f"{settings.REACH_PUBLIC_URL}/?{urlencode(self.fields)}"

    def way_back(self, error: str, description: str = "") -> str:
        answer = {"error": error, "error_description": description, "state": self.fields.get("state")}
        return _from_us(add_params_to_uri(self.fields["redirect_uri"], [pair for pair in answer.items() if pair[1]]))


@never_cache
@require_http_methods(["GET", "POST"])
def authorize(request: HttpRequest) -> HttpResponse:
    try:
        asked = _identify(request)
    except ValidationError as problem:
        return _refuse(request, " ".join(problem.messages), 400)
    try:
        _check(request, asked)
    except SessionRefused as refused:
        return _redirect(asked.way_back(refused.code, str(refused)))

    if not request.user.is_authenticated:
        return redirect_to_login(request.get_full_path())
    person = request.user
    if request.method == "POST" and request.POST.get("decision") != "allow":
        return _redirect(asked.way_back("access_denied"))
    if _must_ask_provider(person):
        return oidc.begin(request, request.get_full_path())
    agents = access.agents_for(person)
    if not agents:
        text = _("You are in none of the groups that may use an agent. Ask your security team for access.")
        return _refuse(request, text, 403, way_back=asked.way_back("access_denied"))
    if request.method == "GET":
        return _page(request, asked, person, agents)
    if not attempts.within("consent", request):
        return _refuse(request, str(TOO_MANY), 429)
    chosen = [agent for agent in agents if agent.name == request.POST.get("agent")]
    if not chosen:
        return _page(request, asked, person, agents, problem=_("Choose an agent that you may use."))
    try:
        return _redirect(_allow(asked, person, chosen[0]))
    except SessionRefused as refused:
        return _redirect(asked.way_back("access_denied", str(refused)))


def _identify(request: HttpRequest) -> Asked:
    """Raises `ValidationError`, which is shown here, since the address that the request names cannot be trusted."""
    if not access.is_on():
        raise ValidationError(_("Sign-in is off, since no agent has sign_in."))
    try:
        fields = server.fields(request.GET, _FIELDS)
    except SessionRefused as refused:
        raise ValidationError(str(refused)) from None
    client_id = fields.get("client_id", "")
    if client_id.startswith("https:"):
        documents.load(request, client_id)
    registration = clients.find(client_id)
    if registration is None:
        raise ValidationError(
            _("This client is unknown or blocked. Remove this server from it and add it again, or ask security staff.")
        )
    if not clients.may_return_to(registration, fields.get("redirect_uri", "")):
        raise ValidationError(_("The client wants to return to an address that security staff have not allowed."))
    return Asked(registration, fields)


def _check(request: HttpRequest, asked: Asked) -> None:
    """Raises `SessionRefused`."""
    try:
        server.build(asked.registration).validate_authorization_request(asked.uri)
    except OAuth2Error as error:
        raise SessionRefused(error.description, error.error) from None
    if not _CHALLENGE.fullmatch(asked.fields["code_challenge"]):
        raise SessionRefused("`code_challenge` must be a SHA-256 digest in base64url.")
    server.check_resources(request.GET.getlist("resource"))


def _must_ask_provider(person: User) -> bool:
    recent = Member.objects.filter(user=person, checked_at__gt=timezone.now() - RECENT_LOGIN)
    return accounts.is_from_provider(person) and not recent.exists()


@transaction.atomic
def _allow(asked: Asked, person: User, agent: Agent) -> str:
    """Returns the client's address with the code. Raises `SessionRefused`."""
    lock_policy()
    registration, redirect_uri = clients.find(asked.registration.pk), asked.fields["redirect_uri"]
    if registration is None or not clients.may_return_to(registration, redirect_uri):
        raise SessionRefused("This client is no longer allowed.")
    answer, _body, _status = server.build(registration).create_authorization_response(
        asked.uri, scopes=[clients.SCOPE], credentials={"user": person}
    )
    client, grant_id = clients.client_of(registration), get_validator_context().grant_id
    connections.connect(person, None, agent, client, registration.pk, grant_id=grant_id, redirect_uri=redirect_uri)
    return _from_us(answer["Location"])


def _from_us(location: str) -> str:
    """RFC 9207: a client that uses several servers can tell which one answered."""
    return str(add_params_to_uri(location, [("iss", settings.REACH_PUBLIC_URL)]))


def _redirect(location: str) -> HttpResponse:
    """Django's own refuses an application's scheme, such as cursor://."""
    return HttpResponse(status=302, headers={"Location": location})


def _refuse(request: HttpRequest, text: str, status: int, way_back: str = "") -> HttpResponse:
    return render(request, "signin/refused.html", {"text": text, "way_back": way_back}, status=status)


def _page(request: HttpRequest, asked: Asked, person: User, agents: list[Agent], problem: str = "") -> HttpResponse:
    registration, redirect_uri = asked.registration, asked.fields["redirect_uri"]
    context = {
        "client": registration.name,
        "named_itself": registration.data["kind"] == Client.Kind.DYNAMIC,
        "published_by": urlsplit(registration.pk).netloc,
        "redirect_uri": redirect_uri,
        "on_loopback": addresses.is_on_loopback(redirect_uri),
        "agents": _with_tools(person, agents),
        "problem": problem,
    }
    response = render(request, "signin/consent.html", context)
    response["Content-Security-Policy"] = _POLICY
    return response


def _with_tools(person: User, agents: list[Agent]) -> list[dict[str, Any]]:
    """Each agent with the tools that this person would be offered, by risk."""
    policy, found = snapshot.load(), []
    headings = {"read": _("Read"), "write": _("Change things"), "high": _("Take high-risk actions")}
    for agent in agents:
        offered = ToolListing(policy, connections.would_be(person, agent)).tools()
        risks = dict(Tool.objects.filter(pk__in=[tool.id for tool in offered]).values_list("name", "risk"))
        rights = [
            (heading, sorted(name for name in risks if risks[name] == risk)) for risk, heading in headings.items()
        ]
        found.append({"agent": agent, "rights": [(heading, names) for heading, names in rights if names]})
    return found
