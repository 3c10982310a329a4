"""The only allauth pages there are: no sign-up, no reset by mail, no email addresses and no linking of accounts."""

from allauth.account import views as account
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes import views as recovery
from allauth.mfa.totp import views as totp
from allauth.mfa.webauthn import views as passkeys
from django.contrib import admin
from django.urls import path
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST
from django.views.generic import RedirectView
from django.views.i18n import set_language

from reach_project.login import oidc, pages

_LOGIN = [
    ("", account.login, "account_login"),
    ("code/", mfa.authenticate, "mfa_authenticate"),
    ("passkey/", passkeys.login_webauthn, "mfa_login_webauthn"),
    ("oidc/", oidc.start, "oidc"),
    ("oidc/callback/", oidc.callback, "oidc_callback"),
    ("cancel/", require_POST(account.logout), "account_logout"),
]
_ACCOUNT = [
    ("", mfa.index, "mfa_index"),
    ("confirm/", account.reauthenticate, "account_reauthenticate"),
    ("confirm/code/", mfa.reauthenticate, "mfa_reauthenticate"),
    ("confirm/passkey/", passkeys.reauthenticate_webauthn, "mfa_reauthenticate_webauthn"),
    ("app/add/", totp.activate_totp, "mfa_activate_totp"),
    ("app/remove/", totp.deactivate_totp, "mfa_deactivate_totp"),
    ("passkeys/", RedirectView.as_view(pattern_name="mfa_index"), "mfa_list_webauthn"),
    ("passkeys/add/", passkeys.add_webauthn, "mfa_add_webauthn"),
    ("passkeys/<int:pk>/remove/", passkeys.remove_webauthn, "mfa_remove_webauthn"),
    ("recovery-codes/", recovery.view_recovery_codes, "mfa_view_recovery_codes"),
    ("recovery-codes/new/", recovery.generate_recovery_codes, "mfa_generate_recovery_codes"),
]

# These come before the admin's, and so take the place of its pages for login and password.
urlpatterns = [
    *(path(f"login/{route}", never_cache(view), name=name) for route, view, name in _LOGIN),
    *(path(f"account/{route}", never_cache(pages.local_only(view)), name=name) for route, view, name in _ACCOUNT),
    path("password_change/", admin.site.admin_view(pages.local_only(pages.change_password))),
    path("language/", set_language, name="set_language"),
]
