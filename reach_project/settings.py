"""Every setting comes from the environment; `variables.py` lists them. Importing this writes nothing."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured

from reach_project.conf import keys, logs
from reach_project.conf.admin_theme import UNFOLD as UNFOLD
from reach_project.conf.environment import check_mail_oauth, env, positive, text
from reach_project.conf.home import current_home, last_address
from reach_project.login import config as login
from reach_project.server import postgres

# Lets annotations such as ModelAdmin[Tool] be evaluated.
django_stubs_ext.monkeypatch()

PACKAGE = Path(__file__).resolve().parent

REACH_HOME: Path = current_home()
REACH_PUBLIC_URL: str = login.public_url(last_address(REACH_HOME))

# Limits
REACH_MAX_REQUEST_BYTES: int = positive("REACH_MAX_REQUEST_BYTES")
REACH_MAX_NESTING: int = positive("REACH_MAX_NESTING")
REACH_MAX_REPLY_BYTES: int = positive("REACH_MAX_REPLY_BYTES")
REACH_MAX_DOCUMENT_BYTES: int = positive("REACH_MAX_DOCUMENT_BYTES")
REACH_MAX_CALLS_IN_FLIGHT: int = positive("REACH_MAX_CALLS_IN_FLIGHT")
REACH_MAX_BYTES_IN_FLIGHT: int = positive("REACH_MAX_BYTES_IN_FLIGHT")
REACH_MAX_LOG_BYTES: int = positive("REACH_MAX_LOG_BYTES")
REACH_FILE_ROOTS: list[str] = [root for root in text("REACH_FILE_ROOTS").replace(",", ":").split(":") if root]
REACH_DRAIN_SECONDS: int = positive("REACH_DRAIN_SECONDS")
REACH_ADMIN_THREADS: int = positive("REACH_ADMIN_THREADS")
# An admin action names each selected row in a field, and one connector can have thousands of tools.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_000

# Keys. On a first start they are set later, by keys.load(), so read them at the time of use.
SECRET_KEY: str
REACH_ENCRYPTION_KEYS: list[bytes]
REACH_DIGEST_KEY: bytes
REACH_SIGNING_KEY: bytes
globals().update(keys.existing(REACH_HOME))

# Database and broker
REACH_EMBEDDED_DATABASE: bool = not text("DATABASE_URL")
_database: dict[str, Any]
if REACH_EMBEDDED_DATABASE:
    _database = {
        "NAME": postgres.NAME,
        "USER": postgres.NAME,
        "PASSWORD": keys.database_password(REACH_HOME),
        "HOST": str(postgres.Cluster(REACH_HOME).host),
        "PORT": postgres.PORT,
    }
else:
    try:
        _url = urlsplit(text("DATABASE_URL"))
        # A bare / or # in the password would turn a part of it into the host, which messages name.
        if _url.scheme not in ("postgres", "postgresql") or "@" in _url.path + _url.fragment:
            raise ValueError
        _database = env.db_url_config(text("DATABASE_URL"))
        if not _database.get("NAME"):
            raise ValueError
    except ValueError:
        raise ImproperlyConfigured(
            "DATABASE_URL must look like postgresql://user:password@host:5432/name, with the password percent-encoded."
        ) from None
DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        **_database,
        "ENGINE": "django.db.backends.postgresql",
        "OPTIONS": {"connect_timeout": 5, **_database.get("OPTIONS", {})},
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
# Empty means a queue inside the database.
REACH_BROKER_URL: str = text("BROKER_URL")

INSTALLED_APPS = [
    "unfold",
    "unfold.contrib.filters",
    "unfold.contrib.forms",
    "unfold.contrib.guardian",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.humanize",
    "django.contrib.postgres",
    "servestatic",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.idp.oidc",
    "allauth.mfa",
    "allauth.socialaccount",
    "guardian",
    "pgtrigger",
    "rest_framework",
    "audit",
    "registry",
    "approvals",
    "permissions",
    "gateway",
    "reach_project",
    "reach_project.login",
    "reach_project.signin",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "reach_project.login.headers.Headers",
    "servestatic.middleware.ServeStaticMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "reach_project.login.unsent.UnsentMiddleware",
    "reach_project.login.mfa_middleware.MfaMiddleware",
    "reach_project.login.staff_middleware.StaffMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "reach_project.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel has the templates inside this package; a checkout has them beside it.
        "DIRS": [PACKAGE / "templates" if (PACKAGE / "templates").is_dir() else PACKAGE.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "reach_project.login.pages.context",
            ]
        },
    }
]
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True  # Straight from the packages, with no collectstatic step.
SERVESTATIC_MAX_AGE = 3600
REST_FRAMEWORK: dict[str, Any] = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "UNAUTHENTICATED_USER": None,
}

# Web security. Debug pages show settings and local variables, so nothing turns them on.
DEBUG = False
_public = urlsplit(REACH_PUBLIC_URL)
ALLOWED_HOSTS = [
    f"[{_public.hostname}]" if _public.netloc.startswith("[") else str(_public.hostname),
    *("localhost", "127.0.0.1", "[::1]"),
    *login.more_hosts(),
]
CSRF_TRUSTED_ORIGINS = [REACH_PUBLIC_URL]
CSRF_FAILURE_VIEW = "reach_project.login.unsent.csrf_failure"
REACH_TRUSTED_PROXIES: list[str] = login.trusted_proxies()
# `web.serve` reads it from its socket. Under any other server it stays unknown, and so is not taken for loopback.
REACH_BIND_ADDRESS: str | None = None
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = LANGUAGE_COOKIE_SECURE = _public.scheme == "https"
if _public.scheme == "https":  # Browsers let no other host of the company's domain set a cookie with this prefix.
    SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "__Host-sessionid", "__Host-csrftoken"
CSRF_COOKIE_HTTPONLY = LANGUAGE_COOKIE_HTTPONLY = True
SECURE_REFERRER_POLICY = "same-origin"
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _public.scheme == "https" else 0
SESSION_COOKIE_AGE = 12 * 3600
SESSION_SERIALIZER = "reach_project.login.storage.EncryptedJSON"
CACHES = {"default": {"BACKEND": "reach_project.login.storage.Cache"}}

# Staff
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend", "guardian.backends.ObjectPermissionBackend"]
# Asks for two signatures when a tool's settings loosen its requirements. `registry` cannot import `approvals`.
ASK_FOR_DOWNGRADES = "approvals.downgrades.follow"
ASK_FOR_LABEL_HOLDS = "approvals.label_holds.follow"  # The same for an agent's `sign_in.label_holds`.
ANONYMOUS_USER_NAME = None
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS: list[dict[str, Any]] = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
REACH_OIDC: login.Oidc | None = login.oidc()
ACCOUNT_ADAPTER = "reach_project.login.adapters.Accounts"
ACCOUNT_FORMS = {"login": "reach_project.login.pages.PasswordForm"}
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
ACCOUNT_RATE_LIMITS = {
    "login_failed": "10/m/ip,5/5m/key,20/h/key",  # The key is an account's password, or its second factors.
    "login": None,  # Only failures count, so an office behind one address can all log in at nine.
    "oidc": "60/m/ip",
    "client_registration": "20/m/ip,200/h/ip,2000/h/key",
    "consent": "30/m/user",
    "refresh": "30/m/key",  # The key is a connection. Each refresh is an event.
    "client_document": "20/m/ip",
    "failure_events": "10/m/ip,60/m/key",  # One key for all. Failures past this are counted instead.
}
SOCIALACCOUNT_ADAPTER = "reach_project.login.adapters.ProviderAccounts"
MFA_ADAPTER = "reach_project.login.adapters.Factors"
MFA_SUPPORTED_TYPES = ["totp", "webauthn", "recovery_codes"]
MFA_PASSKEY_LOGIN_ENABLED = True
MFA_RATE_LIMITS = {"webauthn_login": "60/m/ip"}
MFA_TOTP_ISSUER = "Agent-Reach"
MFA_TOTP_TOLERANCE = 1
MFA_RECOVERY_CODE_DIGITS = 12
MFA_RECOVERY_CODES_SHOW_ONCE = True

# Sign-in from MCP clients
REACH_SIGN_IN_TOKEN_SECONDS: int = positive("REACH_SIGN_IN_TOKEN_SECONDS")
if REACH_SIGN_IN_TOKEN_SECONDS > 3600:
    raise ImproperlyConfigured("REACH_SIGN_IN_TOKEN_SECONDS must be 3600 at most.")
IDP_OIDC_ADAPTER = "reach_project.signin.documents.Adapter"
IDP_OIDC_AUTHORIZATION_CODE_EXPIRES_IN = 60
IDP_OIDC_REFRESH_TOKEN_EXPIRES_IN = 30 * 24 * 3600

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [PACKAGE / "locale"]
LANGUAGE_COOKIE_AGE = 365 * 24 * 3600
LANGUAGE_COOKIE_SAMESITE = "Lax"
USE_TZ = True
TIME_ZONE = text("REACH_TIME_ZONE")
try:
    ZoneInfo(TIME_ZONE)
except (LookupError, ValueError, OSError):
    raise ImproperlyConfigured(f"REACH_TIME_ZONE must be a zone such as Asia/Shanghai, not {TIME_ZONE!r}.") from None

# Email
REACH_EMAIL_ENABLED: bool = bool(text("EMAIL_URL"))
DEFAULT_FROM_EMAIL = REACH_EMAIL_FROM = text("REACH_EMAIL_FROM", f"agent-reach@{_public.hostname}")
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
EMAIL_TIMEOUT = 10
if REACH_EMAIL_ENABLED:
    try:
        globals().update(env.email_url_config(text("EMAIL_URL")))
    except (ImproperlyConfigured, ValueError):
        raise ImproperlyConfigured("EMAIL_URL must look like smtp+tls://user:password@host:587.") from None
REACH_EMAIL_OAUTH: dict[str, str] = {
    "token_url": text("REACH_EMAIL_TOKEN_URL"),
    "client_id": text("REACH_EMAIL_CLIENT_ID"),
    "client_secret": text("REACH_EMAIL_CLIENT_SECRET"),
}
if any(REACH_EMAIL_OAUTH.values()):
    check_mail_oauth(REACH_EMAIL_OAUTH, globals())
    REACH_EMAIL_OAUTH["scope"] = text("REACH_EMAIL_SCOPE")
    EMAIL_BACKEND = "approvals.mail.OAuthBackend"

# Monitoring
REACH_METRICS_TOKEN: str = text("REACH_METRICS_TOKEN")
REACH_TRACING: bool = (
    bool(os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT"))
    and os.getenv("OTEL_SDK_DISABLED", "").lower() != "true"
    and os.getenv("OTEL_TRACES_EXPORTER", "").lower() != "none"
)
if REACH_TRACING:
    try:
        if not find_spec("opentelemetry.exporter.otlp.proto.http"):
            raise ModuleNotFoundError
    except ModuleNotFoundError:
        raise ImproperlyConfigured(
            "An OTEL_EXPORTER_OTLP endpoint is set, and traces need an extra: pip install 'django-agent-reach[otel]'. "
            "To run without them, set OTEL_SDK_DISABLED=true."
        ) from None
    _protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
    if _protocol and _protocol != "http/protobuf":
        raise ImproperlyConfigured(f"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL must be http/protobuf, not {_protocol!r}.")

_level = text("REACH_LOG_LEVEL").upper()
if _level not in ("DEBUG", "INFO", "WARNING", "ERROR"):
    raise ImproperlyConfigured(f"REACH_LOG_LEVEL must be DEBUG, INFO, WARNING or ERROR, not {_level!r}.")
_format = text("REACH_LOG_FORMAT", "text" if os.isatty(2) else "json").lower()
if _format not in ("text", "json"):
    raise ImproperlyConfigured(f"REACH_LOG_FORMAT must be text or json, not {_format!r}.")
LOGGING = logs.configuration(_level, _format)
