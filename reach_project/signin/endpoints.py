"""The endpoints that a client calls by itself: registration, tokens and revocation. They read no cookie."""

import uuid
from collections.abc import Callable
from functools import wraps
from urllib.parse import unquote_plus, urlencode

from allauth.core.internal.httpkit import extract_basic_auth
from allauth.idp.oidc.forms import ClientRegistrationForm
from allauth.idp.oidc.models import Client as Registration
from allauth.idp.oidc.models import Token
from django.conf import settings
from django.db import InterfaceError, InternalError, OperationalError, transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from oauthlib.oauth2 import OAuth2Error

from audit import exactjson
from gateway.api.exceptions import no_database, oauth_error
from gateway.api.oauth.token import JWT_BEARER
from permissions.sessions import SessionRefused
from reach_project.login import attempts
from reach_project.signin import access, addresses, assertions, clients, connections, server
from reach_project.signin.models import Client, Connection
from registry import secrets
from registry.adapters.base import JSON

View = Callable[[HttpRequest], HttpResponse]

MAX_REDIRECTS = 20


def _endpoint(view: View) -> View:
    @wraps(view)
    def checked(request: HttpRequest) -> HttpResponse:
        try:
            if not access.is_on():
                raise SessionRefused("Sign-in is off, since no agent has `sign_in`.", "unsupported_grant_type")
            return view(request)
        except SessionRefused as refused:
            body, status, headers = oauth_error(refused)
        except (InterfaceError, InternalError, OperationalError):
            body, status, headers = oauth_error(no_database())
        return JsonResponse(body, status=status, headers=headers)

    return csrf_exempt(never_cache(require_POST(checked)))


def _authenticate(request: HttpRequest) -> Registration:
    """A client with a secret must send it, in the form or as Basic authentication. Raises `SessionRefused`."""
    form = server.fields(request.POST, ("client_id", "client_secret"))
    client_id, secret = form.get("client_id", ""), form.get("client_secret", "")
    basic_id, basic_secret = extract_basic_auth(request.headers)
    if basic_id:
        client_id, secret = unquote_plus(basic_id), unquote_plus(basic_secret)
    registration = None
    if client_id.isprintable() and form.get("client_id", client_id) == client_id:
        registration = clients.find(client_id)
    if registration is None or not (clients.is_public(registration) or clients.has_secret(registration, secret)):
        raise SessionRefused("The client id or secret is wrong, or the client is blocked.", "invalid_client")
    return registration


@_endpoint
def token(request: HttpRequest) -> HttpResponse:
    """`POST /v1/token` comes here with the grant types of sign-in."""
    registration = _authenticate(request)
    server.check_resources(request.POST.getlist("resource"))
    if request.POST.get("grant_type") == JWT_BEARER:
        form = server.fields(request.POST, ("assertion", "scope"))
        return JsonResponse(
            assertions.exchange(request, registration, form.get("assertion", ""), form.get("scope", ""))
        )

    form = server.fields(request.POST, ("grant_type", "code", "code_verifier", "redirect_uri", "refresh_token"))
    body = urlencode(form | {"client_id": registration.pk})
    try:
        with transaction.atomic():  # oauthlib returns a reuse as an answer, so the session's end is committed.
            _headers, answer, status = server.build(registration).create_token_response(
                settings.REACH_PUBLIC_URL, "POST", body
            )
    except OAuth2Error as error:
        raise SessionRefused(error.description, error.error) from None
    return HttpResponse(answer, content_type="application/json", status=status)


@_endpoint
def revoke(request: HttpRequest) -> HttpResponse:
    """RFC 7009. Either of a connection's tokens ends the whole of it, and an unknown one is no error."""
    registration = _authenticate(request)
    value = server.fields(request.POST, ["token"]).get("token")
    if not value:
        raise SessionRefused("Send the form field `token`.")
    grants = [each.get_grant_id() for each in Token.objects.by_value(value).filter(type__in=Token.Type.values)]
    named = Q(grant_id__in=grants) | Q(session__token_hash=secrets.hash_of(value))
    own = Connection.objects.filter(named, registration_id=registration.pk)
    connections.disconnect(own, by=f"client:{registration.data['key']}")
    return HttpResponse()


@_endpoint
def register(request: HttpRequest) -> HttpResponse:
    """RFC 7591. What a client asks for and cannot have is left out, and the answer says what it got."""
    if not attempts.within("client_registration", request):
        raise SessionRefused("Too many clients have registered. Keep one registration.", "slow_down", 60)
    asked = _metadata(request)
    uris = [uri for uri in asked["redirect_uris"] if addresses.may_return_to(uri)]
    if not uris:
        raise SessionRefused(
            "A redirect address must be on loopback, or one that security staff have allowed.", "invalid_redirect_uri"
        )
    name, method = asked["client_name"], asked["token_endpoint_auth_method"]
    key = clients.dynamic_key(name, asked["redirect_uris"])
    if Client.objects.filter(key=key, blocked=True).exists():
        raise SessionRefused("Security staff have blocked this client.", "invalid_client_metadata")
    registration, secret = clients.save_registration(
        uuid.uuid4().hex, name, uris, kind=Client.Kind.DYNAMIC, key=key, public=method == "none"
    )
    answer = {
        "client_id": registration.pk,
        "client_id_issued_at": int(registration.created_at.timestamp()),
        "client_name": registration.name,
        "redirect_uris": uris,
        "grant_types": clients.GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    if secret:
        answer |= {"client_secret": secret, "client_secret_expires_at": 0}
    return JsonResponse(answer, status=201)


def _metadata(request: HttpRequest) -> JSON:
    try:
        given = exactjson.parse(request.body, max_depth=16)
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise SessionRefused("Send the client's metadata as a JSON object.", "invalid_client_metadata")
    form = ClientRegistrationForm(
        {name: given.get(name) for name in ("client_name", "redirect_uris", "token_endpoint_auth_method")}
    )
    for name, problems in form.errors.items():
        code = "invalid_redirect_uri" if name == "redirect_uris" else "invalid_client_metadata"
        raise SessionRefused(f"`{name}`: {problems[0]}", code)
    if len(form.cleaned_data["redirect_uris"]) > MAX_REDIRECTS:
        raise SessionRefused(f"A client has at most {MAX_REDIRECTS} redirect addresses.", "invalid_redirect_uri")
    return dict(form.cleaned_data)
