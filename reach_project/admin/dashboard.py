"""The admin's home: what needs a person now, the traffic, and the first steps while they are not done."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Q
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from approvals import notifications
from approvals.models import Approval
from gateway.models import Call, Circuit, DeadLetter
from gateway.monitoring import change_requests
from gateway.telemetry import counters
from permissions.models import Grant, Role
from reach_project.admin import approvals as queue
from reach_project.admin import call_search, charts
from reach_project.admin.dead_letters import dead_count
from reach_project.admin.display import Button, Notice, url
from reach_project.ops import stored_rules
from registry import lifecycle, secrets
from registry.models import Agent, ClientSecret, Connector, Patrol, Tool
from registry.visibility import Person, may, may_list, visible
from registry.wording import few

MOST_LISTED = 20


def home(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    totals = [
        (model._meta.verbose_name_plural, visible(request.user, model).count(), url(model))
        for model in (Connector, Tool, Agent, Role, Grant)
        if may_list(request.user, model)
    ]
    return context | {
        "title": _("Home"),
        # The list of calls answers a search for those who have it, and this page for approvers and revealers.
        "search_url": url(Call) if may_list(request.user, Call) else request.path,
        "found": call_search.others(request) if request.GET.get("q") else None,
        "notices": _notices(request),
        "steps": _steps(request),
        "totals": totals,
        "traffic": charts.traffic(visible(request.user, Connector), request.GET),
    }


def _notices(request: HttpRequest) -> list[Notice]:
    person, found = request.user, []
    if admin.site.get_model_admin(Approval).has_module_permission(request) and (count := queue.open_count(request)):
        text = ngettext("%d approval waits for you.", "%d approvals wait for you.", count)
        found.append(Notice(text % count, Button(_("Open the queue"), url(Approval), style="primary")))
    if count := dead_count(request):
        text = ngettext("%d dead letter waits for a person.", "%d dead letters wait for a person.", count)
        found.append(Notice(text % count, Button(_("Review"), url(DeadLetter)), "bad"))
    found += _undelivered_alerts() + _asked(person) + _failing(person) + _changing(person)
    for connector in visible(person, Connector).prefetch_related("secrets"):
        if not connector.enabled:
            found.append(Notice(_("The connector %s is disabled.") % connector, Button(_("Open"), url(connector)), ""))
        elif secrets.problems(connector):
            found.append(Notice(_("The connector %s needs a secret.") % connector, Button(_("Open"), url(connector))))
    found += _rules(person)
    for agent in visible(person, Agent).filter(suspended=True):
        found.append(Notice(_("The agent %s is suspended.") % agent, Button(_("Open"), url(agent)), ""))
    return found


def _undelivered_alerts() -> list[Notice]:
    """Alerts that do not arrive. All staff see it, since any of them may be waiting to be told."""
    found = []
    for failure in notifications.failures():
        text = ngettext(
            "%(count)d alert has not arrived through %(place)s. %(problem)s",
            "%(count)d alerts have not arrived through %(place)s. %(problem)s",
            failure.count,
        )
        found.append(Notice(text % vars(failure), tone="bad"))
    return found


def _rules(person: Person) -> list[Notice]:
    """Refused rules, grants that an upgrade marked, and tools that are held until they are classified."""
    found = []
    shown = {model: set(visible(person, model).values_list("pk", flat=True)) for model in (Grant, Tool)}
    for listing in (stored_rules.refused(), stored_rules.marked()):
        entries = [entry for entry in listing if entry.row.pk in shown[type(entry.row)]]
        for entry in entries[:MOST_LISTED]:
            found.append(Notice(entry.text, Button(_("Open"), url(entry.row)), "bad" if entry.blocks else "warn"))
        if len(entries) > MOST_LISTED:
            found.append(Notice(_("`reach doctor` lists %d more like these.") % (len(entries) - MOST_LISTED)))
    if held := stored_rules.held(visible(person, Tool)):
        text = ngettext(
            "%(count)d tool looks dangerous and is not classified, so its calls are held: %(names)s.",
            "%(count)d tools look dangerous and are not classified, so their calls are held: %(names)s.",
            len(held),
        )
        about = {"count": len(held), "names": few(held, MOST_LISTED)}
        found.append(Notice(text % about, Button(_("Review"), url(Tool, looks="any"))))
    return found


def _asked(person: Person) -> list[Notice]:
    """Owners' requests to accept a change, for those who can."""
    if not may(person, "change", Connector):
        return []
    found = []
    for connector in Connector.objects.filter(name__in=change_requests.ever_asked()):
        if asked := change_requests.open_request(connector):
            text = _("%(person)s asks you to accept the changes to %(name)s.")
            about = {"person": asked.actor.removeprefix("staff:"), "name": connector}
            found.append(Notice(text % about, Button(_("Review"), url(connector))))
    return found


def _failing(person: Person) -> list[Notice]:
    """Open breakers, degraded systems and drifted tools."""
    connectors, found = visible(person, Connector).filter(enabled=True), []
    live = {system: row for row in connectors if row.settings.mode == "live" for system in counters.systems_of(row)}
    troubled = Circuit.objects.filter(Q(degraded=True) | Q(open_until__isnull=False), system__in=live)
    for circuit in troubled.order_by("system"):
        if circuit.degraded:
            text = _("%s is degraded: it fails its health check, and takes no calls.")
        else:
            text = _("The breaker of %s is open: its calls kept failing, and only probes go through.")
        found.append(Notice(text % circuit.system, Button(_("Review"), url(live[circuit.system])), "bad"))
    drifted = visible(person, Tool).filter(removed=False).exclude(drift="").order_by()
    counts = dict(drifted.values_list("connector").annotate(Count("id")))
    for connector in connectors:
        if count := counts.get(connector.pk):
            text = ngettext(
                "%(count)d tool of %(name)s has drifted from its system, and takes no calls.",
                "%(count)d tools of %(name)s have drifted from their system, and take no calls.",
                count,
            )
            found.append(Notice(text % {"count": count, "name": connector}, Button(_("Review"), url(connector)), "bad"))
    return found


def _changing(person: Person) -> list[Notice]:
    """Versions that wait for staff, and systems that answer but cannot be checked for drift."""
    connectors, found = visible(person, Connector), []
    counts = dict(lifecycle.undecided(visible(person, Tool)).order_by().values_list("connector").annotate(Count("id")))
    unchecked = set(Patrol.objects.exclude(problems=[]).values_list("pk", flat=True))
    page = "review" if may(person, "change", Connector) else ""
    for connector in connectors.filter(pk__in={*counts, *unchecked}):
        if count := counts.get(connector.pk):
            text = ngettext(
                "A change to %(count)d tool of %(name)s waits for staff.",
                "Changes to %(count)d tools of %(name)s wait for staff.",
                count,
            )
            found.append(Notice(text % {"count": count, "name": connector}, Button(_("Review"), url(connector, page))))
        if connector.pk in unchecked and connector.enabled:
            found.append(Notice(_("%s cannot be checked for drift.") % connector, Button(_("Open"), url(connector))))
    return found


def _steps(request: HttpRequest) -> list[tuple[str, str, str, bool]]:
    """Each step's title, explanation, address and whether it is done. None once all are."""
    if not may(request.user, "add", Connector):
        return []
    done = [model._default_manager.exists() for model in (Connector, Grant, Agent, ClientSecret)]
    steps = [
        (_("Add a connector"), _("Upload the document that describes a system."), url(Connector, "add")),
        (_("Grant tools to a role"), _("Filter the tools, select some and grant them."), url(Tool)),
        (_("Add an agent"), _("Give it that role."), url(Agent, "add")),
        (_("Issue its client secret"), _("You get a curl line that opens its first session."), url(Agent)),
    ]
    return [] if all(done) else [(*step, is_done) for step, is_done in zip(steps, done, strict=True)]
