"""How the admin looks. Every asset is served by us."""

from typing import Any

from django.templatetags.static import static

_BLUE = {
    "50": "#eff6ff",
    "100": "#dbeafe",
    "200": "#bfdbfe",
    "300": "#93c5fd",
    "400": "#60a5fa",
    "500": "#3b82f6",
    "600": "#2563eb",
    "700": "#1d4ed8",
    "800": "#1e40af",
    "900": "#1e3a8a",
    "950": "#172554",
}

UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "Agent-Reach",
    "SITE_HEADER": "Agent-Reach",
    "SITE_SYMBOL": "shield_lock",
    "SITE_URL": None,
    "SHOW_HISTORY": False,  # The audit log is the history.
    "SHOW_VIEW_ON_SITE": False,
    "SHOW_LANGUAGES": True,
    "ACCOUNT": {"navigation": "reach_project.login.pages.account_links"},
    "COLORS": {"primary": _BLUE},
    "STYLES": [lambda request: static("approvals/noscript.css"), lambda request: static("registry/admin.css")],
    "SCRIPTS": [lambda request: static("registry/focus.js")],
    "DASHBOARD_CALLBACK": "reach_project.admin.dashboard.home",
    "SIDEBAR": {"navigation": "reach_project.admin.navigation.sidebar"},
}
