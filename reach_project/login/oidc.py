"""Login at the company's identity provider: OpenID Connect's code flow, with PKCE."""

import logging
from typing import Any, cast

from allauth.account.utils import get_next_redirect_url
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialLogin
from allauth.socialaccount.providers.base import ProviderException
from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from allauth.socialaccount.providers.oauth2.views import OAuth2CallbackView
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.contrib.auth.models import User
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET
from requests import RequestException

from reach_project.login import attempts, people
from reach_project.login.config import is_protected
from reach_project.login.pages import refuse, too_many

logger = logging.getLogger(__name__)


class Unfit(ProviderException):
    """The provider's answer cannot be used. The message quotes nothing of it, and is for the log."""


class Provider(OpenIDConnectProvider):
    def __init__(self, request: HttpRequest) -> None:
        if (oidc := settings.REACH_OIDC) is None:
            raise Http404
        # Accounts are stored under the issuer, so the same subject from another provider is another person.
        app = SocialApp(provider=self.id, provider_id=oidc.issuer, client_id=oidc.client_id, secret=oidc.client_secret)
        app.settings = {"server_url": oidc.issuer, "scope": oidc.scopes, "oauth_pkce_enabled": True}
        super().__init__(request, app)
        self.oidc = oidc

    def get_oauth2_adapter(self, request: HttpRequest) -> "Exchange":
        return Exchange(request, self.app.provider_id)


class Exchange(OpenIDConnectOAuth2Adapter):
    def get_provider(self) -> Provider:
        return Provider(self.request)

    def get_callback_url(self, request: HttpRequest, app: SocialApp) -> str:
        return f"{settings.REACH_PUBLIC_URL}{reverse('oidc_callback')}"

    @property
    def openid_config(self) -> dict[str, Any]:
        found: dict[str, Any] = super().openid_config
        if str(found.get("issuer")).rstrip("/") != self.provider_id:
            raise Unfit("its discovery document names another issuer than REACH_OIDC_ISSUER")
        # The ID token is believed because it comes straight from the token endpoint, so that way must be safe.
        endpoints = ["authorization_endpoint", "token_endpoint", "jwks_uri"]
        if "userinfo_endpoint" in found:
            endpoints.append("userinfo_endpoint")
        for name in endpoints:
            if not is_protected(str(found.get(name))):
                raise Unfit(f"its {name} is missing, or not https")
        return found

    def complete_login(self, request: HttpRequest, app: SocialApp, token: Any, **kwargs: Any) -> SocialLogin:
        provider, claims = self.get_provider(), self._claims(app, token.token, kwargs["response"])
        try:
            link = people.admit(provider.oidc, claims)
        except people.NotAdmitted as refusal:
            attempts.failed(request, refusal.name, refusal.why, subject=claims["sub"])
            if refusal.why == people.DISABLED:
                text = _("This account is disabled.")
            elif refusal.why == people.GROUPS_OMITTED:
                text = _(
                    "Your identity provider left out your groups and sent _claim_names instead, as Entra ID does for "
                    "people in more than 200 groups. Ask its administrator to send only the groups that are assigned "
                    "to this application, or app roles."
                )
            else:
                text = _("You are in none of the groups that may use Agent-Reach. Ask your security team for access.")
            raise ImmediateHttpResponse(refuse(request, text, 403)) from None
        # allauth takes an account that is not saved, and finds the saved one by issuer and subject.
        account = SocialAccount(provider=link.provider, uid=link.uid, extra_data=link.extra_data)
        return SocialLogin(user=User(), account=account, provider=provider)

    def _claims(self, app: SocialApp, access_token: str, reply: dict[str, Any]) -> dict[str, Any]:
        """Merges the ID token and the user information, since providers differ in which one holds the groups."""
        if "id_token" not in reply:
            raise Unfit("it sent no ID token")
        claims = self._decode_id_token(app, reply["id_token"])
        subject = claims.get("sub")
        if not people.is_subject(subject):
            raise Unfit("its ID token has no subject of 1 to 191 characters")
        more = self._fetch_user_info(access_token) if "userinfo_endpoint" in self.openid_config else claims
        if more.get("sub") != subject:
            raise Unfit("its user information is about someone else than its ID token")
        return {**more, **claims}


@require_GET
def start(request: HttpRequest) -> Any:
    """Reads nothing from the query but `next`. allauth's own view would link the login to the current account."""
    onward = get_next_redirect_url(request)
    if request.user.is_authenticated and settings.REACH_OIDC:
        return redirect(onward or "admin:index")
    return begin(request, onward)


def begin(request: HttpRequest, onward: str | None) -> HttpResponse:
    """Send the browser to the provider, whether or not it is logged in here."""
    provider = Provider(request)
    if not attempts.within("oidc", request):
        return too_many(request)
    try:
        return cast(HttpResponse, provider.redirect(request, process="login", next_url=onward))
    except (Unfit, RequestException) as error:
        return trouble(request, error)


@require_GET
def callback(request: HttpRequest) -> Any:
    try:
        return OAuth2CallbackView.adapter_view(Provider(request).get_oauth2_adapter(request))(request)
    except (Unfit, RequestException) as error:  # allauth reads the discovery document before it looks for errors.
        return trouble(request, error)


def trouble(request: HttpRequest, error: Exception | None) -> HttpResponse:
    if error is None:
        return refuse(request, _("The login was cancelled, refused by the identity provider, or is too old."), 401)
    if isinstance(error, Unfit):
        cause = str(error)
    elif isinstance(error, OAuth2Error):
        cause = "it gave no valid token. Check REACH_OIDC_CLIENT_ID, REACH_OIDC_CLIENT_SECRET and this machine's clock"
    else:
        cause = f"{type(error).__name__}. Check REACH_OIDC_ISSUER, and that this machine reaches and trusts it"
    logger.warning("A login at the identity provider failed: %s.", cause)
    return refuse(request, _("The identity provider could not be used. The gateway's log says why."), 502)
