"""The admin's sidebar, which lists only what the person may open."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_project.admin import approvals as queue
from reach_project.admin.dead_letters import dead_count
from reach_project.admin.inbox import unread_count

SECTIONS = [
    (
        None,
        [
            ("approvals.approval", _("Approvals"), "approval"),
            ("gateway.deadletter", _("Dead letters"), "report"),
            ("approvals.notification", _("Notifications"), "notifications"),
        ],
    ),
    (_("Systems"), [("registry.connector", _("Connectors"), "cable"), ("registry.tool", _("Tools"), "build")]),
    (
        _("Access"),
        [
            ("registry.agent", _("Agents"), "smart_toy"),
            ("permissions.role", _("Roles"), "badge"),
            ("permissions.grant", _("Grants"), "key"),
            ("signin.client", _("Clients"), "devices"),
            ("signin.allowedaddress", _("Allowed addresses"), "link"),
            ("auth.user", _("Staff"), "group"),
        ],
    ),
    (
        _("Oversight"),
        [
            ("permissions.access", _("Access matrix"), "grid_on"),
            ("permissions.explanation", _("Explain"), "help"),
            ("permissions.review", _("Review"), "fact_check"),
        ],
    ),
    (
        _("Activity"),
        [
            ("signin.connection", _("Connected people"), "person_check"),
            ("permissions.linkedaccount", _("Linked accounts"), "account_circle"),
            ("permissions.session", _("Sessions"), "timer"),
            ("gateway.call", _("Calls"), "swap_horiz"),
            ("audit.event", _("Audit log"), "history"),
            ("audit.feedtoken", _("SIEM tokens"), "rss_feed"),
        ],
    ),
]
BADGES = {
    "approvals.approval": queue.open_count,
    "gateway.deadletter": dead_count,
    "approvals.notification": unread_count,
}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    """Unfold asks several times for one page, and each count is a query."""
    if "reach_sidebar" not in vars(request):
        vars(request)["reach_sidebar"] = _sidebar(request)
    return list(vars(request)["reach_sidebar"])


def _sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    sections: list[dict[str, Any]] = []
    for heading, entries in SECTIONS:
        items: list[dict[str, Any]] = []
        for label, title, icon in entries:
            if admin.site.get_model_admin(apps.get_model(label)).has_module_permission(request):
                link = reverse(f"admin:{label.replace('.', '_')}_changelist")
                items.append({"title": title, "icon": icon, "link": link})
                if label in BADGES and (waiting := BADGES[label](request)):
                    items[-1] |= {"badge": waiting, "badge_variant": "warning"}
                if label == "registry.tool":
                    link = reverse("admin:registry_tool_ranking")
                    items.append({"title": _("Tool quality"), "icon": "rule", "link": link})
                if label == "permissions.access":
                    link = reverse("admin:permissions_access_exposure")
                    items.append({"title": _("Exposure"), "icon": "shield", "link": link})
        sections.append({"title": heading, "items": items})
    sections[0]["items"].insert(0, {"title": _("Home"), "icon": "home", "link": reverse("admin:index")})
    return sections
