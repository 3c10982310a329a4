"""Takes allauth's editors out of the admin. With them, a superuser could link an account to someone else's login."""

from allauth.account import admin as _account_editors  # noqa: F401 - Registered first, to be taken away here.
from allauth.account.models import EmailAddress
from allauth.mfa import admin as _factor_editors  # noqa: F401
from allauth.mfa.models import Authenticator
from allauth.socialaccount import admin as _provider_editors  # noqa: F401
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialToken
from django.contrib import admin

admin.site.unregister([EmailAddress, Authenticator, SocialAccount, SocialApp, SocialToken])
