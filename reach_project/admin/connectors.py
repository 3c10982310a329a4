"""A connector's pages: add and change it, enter its secrets, watch its health and drift, and stop or delete it."""

from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from audit.models import Event
from gateway.models import Call
from gateway.monitoring import change_requests, drift, health, outdated_calls
from gateway.services import kill_switches
from permissions import accounts
from permissions.insight.models import Access
from permissions.models import Grant
from reach_project.admin import (
    changes,
    display,
    fields,
    named_people,
    submissions,
    systems,
    version_acceptance,
    watched_labels,
)
from reach_project.admin.base import BaseAdmin, lists, person, posted, route
from reach_project.admin.connector_forms import ConnectorForm, SecretsForm, awaits_tables
from reach_project.admin.display import RISK_TONES, Button, Detail, Notice, Table, badge, code, link, url, when
from reach_project.admin.forms import DigestForm
from reach_project.admin.tool_filters import suspects
from reach_project.admin.tools import downgrades_wait
from reach_project.ops import stored_rules
from registry import (
    adapters,
    approval_requirements,
    differences,
    importing,
    label_suggestions,
    lifecycle,
    secrets,
    services,
    visibility,
)
from registry.adapters.http.config import UserOAuth2, personal_auth
from registry.models import RISKS, Connector, Patrol, StoredDocument, Tool
from registry.settings import ConnectorSettings
from registry.wording import few

MOST_GRANTS = 20


@admin.register(Connector)
class ConnectorAdmin(BaseAdmin):
    list_display = ["name", "type", "state", display.column(gettext_lazy("tools"), "offered", "{:,}".format), "about"]
    search_fields = ["name"]
    ordering = ["name"]

    def get_queryset(self, request: HttpRequest) -> Any:
        offered = Count("tools", filter=Q(tools__removed=False))
        return super().get_queryset(request).annotate(offered=offered).prefetch_related("secrets")

    @admin.display(description=gettext_lazy("state"))
    def state(self, connector: Connector) -> str:
        if not connector.enabled:
            return badge(_("disabled"), "bad")
        if adapters.problem(connector.type):
            return badge(_("not installed"), "bad")
        if secrets.problems(connector):
            return badge(_("needs a secret"), "warn")
        return badge(_("shadow mode"), "warn") if connector.settings.mode == "shadow" else badge(_("enabled"), "good")

    @admin.display(description=gettext_lazy("description"))
    def about(self, connector: Connector) -> str:
        return connector.settings.description[:120]

    def detail(self, request: HttpRequest, row: Connector) -> Detail:
        detail = Detail(row.name, badges=[self.state(row)], notices=self._notices(request, row))
        detail.buttons = self.buttons(request, row, edit=_("Edit or import"), reimport=_("Re-import"))
        if row.enabled and row.settings.mode == "live":
            detail.buttons += self.buttons(request, row, check=_("Check now"))
        detail.buttons += self.buttons(request, row, people=_("People"), delete=_("Delete"))
        if row.enabled:
            detail.buttons += self.buttons(request, row, "danger", disable=_("Disable"))
        else:
            detail.buttons += self.buttons(request, row, "primary", enable=_("Enable"))
            last = Event.objects.filter(type="connector.disabled", connector=row.name).order_by("at").last()
            if last and "backup_taken_at" in last.details:
                text = _(
                    "It is off since a restore. Repeat later revocations and settle the dead letters, then enable it."
                )
                detail.notices.insert(0, Notice(text))
        if visibility.may_list(request.user, Access):
            detail.links.append(Button(_("Who can touch it"), url(Access, connector=row.name)))
        detail.links += lists(request, Tool, Call, Event, connector=row.name)
        detail.links += self.buttons(request, row, routing=_("Routing history"))
        if watched_labels.has_any(row) and visibility.may_list(request.user, Event):
            detail.links.append(Button(_("Watched labels"), url(Connector, "watched")))
        detail.properties = [
            (_("Type"), row.type),
            (_("Document"), StoredDocument.objects.filter(connector=row).values_list("entry", flat=True).first()),
            *fields.properties(row.adapter_class.config_class, row.stored_config),
            (_("Redirect address to register"), _redirect_uri(row)),
            *fields.properties(ConnectorSettings, row.stored_settings),
            *named_people.properties(row),
            (_("Checked for drift"), _last_check(row)),
        ]
        detail.tables = self._tables(request, row)
        return detail

    @route("view", row=False, locks=False)
    def watched_page(self, request: HttpRequest) -> HttpResponse:
        if not visibility.may(request.user, "view", Event):
            raise PermissionDenied
        return self.show(request, watched_labels.detail())

    def _tables(self, request: HttpRequest, row: Connector) -> list[Table]:
        drifted = {each.tool: each.changes for each in drift.findings(row)}
        tables = [*version_acceptance.explained(request, _("How its system differs"), drifted), _waiting_versions(row)]
        if row.settings.mode == "live":
            tables.append(systems.health(systems.circuits(row)))
        elif visibility.may_list(request.user, Event):
            tables.append(systems.shadowed(row))
            tables[-1].button = self.button(request, row, "primary", live=_("Go live"))

        counts = dict(row.tools.filter(removed=False).values_list("risk").annotate(Count("pk")).order_by())
        risks = [[badge(label, RISK_TONES[risk]), f"{counts.get(risk, 0):,}"] for risk, label in RISKS]
        browse = Button(_("Classify and grant") if self.may(request, "change") else _("List"), url(Tool, connector=row))
        tables.append(Table(_("Tools"), [_("Risk"), _("Tools")], risks, button=browse))

        problems, states = secrets.problems(row), []
        for view in row.everywhere().values():
            for name in sorted(view.config.secret_names()):
                state = badge(_("not usable"), "bad") if view.slot(name) in problems else badge(_("set"), "good")
                states.append([code(name), view.environment, state])
        tables.append(Table(_("Secrets"), [_("Name"), _("Environment"), _("State")], states))
        if not problems:  # Otherwise a notice has the button.
            tables[-1].button = self.button(request, row, secrets=_("Replace"))
        return tables

    def _notices(self, request: HttpRequest, connector: Connector) -> list[Notice]:
        button = partial(self.button, request, connector, "primary")
        notices = []
        troubled = [name for name, circuit in systems.circuits(connector).items() if systems.is_troubled(circuit)]
        if troubled and connector.settings.mode == "live":
            text = _("Its system keeps failing in %s, so calls are refused. That ends by itself once it recovers.")
            notices.append(Notice(text % ", ".join(troubled), button(reset=_("Reset")), "bad"))
        enter = button(secrets=_("Enter secrets"))
        notices += [Notice(problem, enter) for problem in secrets.problems(connector).values()]
        if problem := adapters.problem(connector.type):
            notices.append(Notice(problem))
        if count := len(suspects(connector.tools.all())):
            text = ngettext(
                "%d tool looks like funds, an export or a permission change, and is held until you classify it.",
                "%d tools look like funds, exports or permission changes, and are held until you classify them.",
                count,
            )
            notices.append(Notice(text % count, Button(_("Review"), url(Tool, connector=connector, looks="any"))))
        if count := approval_requirements.waiting(connector.tools.all()).count():
            which = Button(_("List"), url(Tool, connector=connector, risk="waiting"))
            notices.append(Notice(downgrades_wait(count), which))
        if count := connector.tools.filter(removed=False).exclude(drift="").count():
            text = ngettext(
                "%d tool no longer matches the system, and takes no calls.",
                "%d tools no longer match the system, and take no calls.",
                count,
            )
            notices.append(Notice(text % count, button(reimport=_("Re-import")), "bad"))
        if count := lifecycle.undecided(connector.tools.all()).count():
            text = ngettext("A change to %d tool waits for staff.", "Changes to %d tools wait for staff.", count)
            notices.append(Notice(text % count, button(review=_("Review the changes"))))
        notices += self._change_request(request, connector) + _broken_grants(request, connector)
        problems = Patrol.objects.filter(pk=connector.pk).values_list("problems", flat=True).first()
        notices += [Notice(_("The last check for drift failed. %s") % problem) for problem in problems or ()]
        if connector.settings.mode == "shadow":
            text = _("Shadow mode: calls are decided and recorded, and nothing is sent until it goes live.")
            notices.append(Notice(text, tone=""))
        return notices

    def _change_request(self, request: HttpRequest, connector: Connector) -> list[Notice]:
        if asked := change_requests.open_request(connector):
            about = {"person": asked.actor.removeprefix("staff:"), "time": when(asked.at)}
            return [Notice(_("%(person)s asked security to accept the changes at %(time)s.") % about, tone="")]
        if self.may(request, "change") or not change_requests.waiting_change(connector):
            return []
        button = self.button(request, connector, "primary", ask_security=_("Ask security to accept"))
        return [Notice(_("Only security can accept the changes."), button)]

    @route("add", row=False, locks=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        types, chosen = adapters.types(), request.GET.get("type", "rest")
        if chosen not in types:
            raise Http404
        tabs = [Button(name, f"?type={name}", style="primary" if name == chosen else "") for name in types]
        return self._save(request, Connector(type=chosen), _("Add a connector"), tabs=tabs if len(tabs) > 1 else [])

    @route("change", locks=False)
    def edit_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        intro = _("After a change of destination, its secrets are not sent until they are entered again.")
        return self._save(request, connector, _("Edit %s") % connector, intro=intro)

    def _save(self, request: HttpRequest, connector: Connector, title: str, **more: Any) -> HttpResponse:
        if problem := adapters.problem(connector.type):
            return self.show(request, Detail(title, notices=[Notice(problem)], buttons=more.get("tabs", [])))

        def ask(form: ConnectorForm) -> HttpResponse:
            if "document" in form.files:
                form.add_error("document", _("Choose the file again."))
            return self.ask(request, form, title, connector if connector.pk else None, **more)

        # The system is asked first and without the policy lock, since it may be slow.
        first = ConnectorForm(request, connector)
        if not first.is_valid() or first.previewing or not first.run(first.describe, first.place):
            first.list_tables()
            return ask(first)
        document, described = first.result

        def store() -> HttpResponse:
            # The form is built again under the lock, since the connector may have changed while it was described.
            current = get_object_or_404(Connector, pk=connector.pk) if connector.pk else connector
            form = ConnectorForm(request, current)
            if not form.attempt(partial(form.save, document, described), form.place):
                return ask(form)
            saved, report = form.result
            if "document" in form.files or report.kept or report.cancelled or any(report.by_outcome().values()):
                submissions.current().target = url(saved)
                return self.show(request, self._report(request, saved, report), saved)
            return self._next_step(request, _("Saved %s.") % saved, saved)

        return submissions.handle(request, store, edits=bool(connector.pk))

    def _next_step(self, request: HttpRequest, message: str, connector: Connector) -> HttpResponse:
        """A database lists its tables only once its secrets are entered, so a new one is led through both."""
        if not awaits_tables(connector):
            return self.done(request, message, connector)
        messages.success(request, message)
        if secrets.problems(connector):
            return redirect(url(connector, "secrets"))
        messages.info(request, _("Now tick the tables that agents may be granted."))
        return redirect(url(connector, "edit"))

    def _report(self, request: HttpRequest, connector: Connector, report: importing.Report) -> Detail:
        counts = {outcome: f"{len(names):,}" for outcome, names in report.by_outcome().items()}
        summary = _(
            "Tools: %(added)s added, %(changed)s changed, %(removed)s removed, %(waiting)s waiting for staff. "
            "A new tool is granted to nobody."
        )
        detail = Detail(_("Imported %s") % connector, summary % counts)
        detail.buttons = [
            Button(_("Open the connector"), url(connector)),
            Button(_("Classify and grant"), url(Tool, connector=connector), style="primary"),
        ]
        detail.notices = self._notices(request, connector)
        detail.properties = fields.properties(connector.adapter_class.config_class, connector.stored_config)
        notable = [
            [link(tool), badge(report.notable[tool.name], "warn"), display.operation(tool)]
            for tool in connector.tools.filter(name__in=report.notable)
        ]
        suggested = [
            [badge(label, "warn"), f"{len(tools):,}", few([tool.short_name for tool in tools], 8)]
            for label, tools in label_suggestions.by_label(connector.tools.filter(name__in=report.added)).items()
        ]
        cancelled = Call.objects.filter(pk__in=report.cancelled).order_by("pk")
        detail.tables = [
            Table(_("Held until classified"), [_("Tool"), _("Looks like"), _("Operation")], notable),
            Table(_("Suggested labels, which hold nothing yet"), [_("Label"), _("Tools"), _("Such as")], suggested),
            changes.table(_("Waiting for staff"), {name: report.changes[name] for name in report.waiting}),
            changes.table(_("Applied"), {name: report.changes[name] for name in (*report.removed, *report.changed)}),
            version_acceptance.calls_table(request, _("Held calls that were cancelled"), cancelled),
            Table(_("Warnings"), [], [[warning] for warning in report.warnings]),
        ]
        return detail

    @route("change")
    def secrets_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        form = SecretsForm(request, connector)
        if form.attempt(form.save):
            return self._next_step(request, _("Stored, encrypted."), Connector.objects.get(pk=connector.pk))
        title = _("Secrets of %s") % connector
        intro = _("A secret is never shown again, and is sent only to its own destination:")
        return self.ask(request, form, title, connector, intro=intro, properties=form.destinations)

    @route("change")
    def people_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        return named_people.edit(self, request, connector)

    @route("change")
    def review_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        return version_acceptance.review(self, request, connector, lifecycle.undecided(connector.tools.all()))

    @route("change", post=True, owners=True)
    def ask_security_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        change_requests.ask(connector, by=person(request))
        return self.done(request, _("Security has been asked."), connector)

    @route("change", post=True, owners=True)
    def check_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        last = drift.check(connector, by=person(request))
        if last.down:
            messages.warning(request, _("The system did not answer."))
        elif last.problems:
            messages.warning(request, _("The check was not complete."))
        elif drift.findings(connector):
            messages.warning(request, _("The system differs from its tools, as shown below."))
        elif last.blind:
            messages.warning(
                request, _("There is nothing to compare. Give the connector a `probe`, or for REST an `openapi_path`.")
            )
        else:
            messages.success(request, _("The system matches its tools."))
        return redirect(url(connector))

    @route("change", locks=False)
    def reimport_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        form = DigestForm(posted(request))

        def reimport() -> importing.Report:
            return drift.reimport(connector, shown=form.cleaned_data["shown"], by=person(request))

        # It runs outside a transaction: it goes on to call the system, and that call's event must be committed first.
        if form.is_valid() and form.run(reimport):
            return self.show(request, self._report(request, connector, form.result), connector)
        found = drift.findings(connector)
        form.carry("shown", drift.stamp(found))
        intro = _(
            "It reads the system's description again. Compatible changes apply at once, and others wait for staff."
        )
        if connector.adapter_class.unclassified:
            intro = _("It reads the system's description again. Every change to a tool then waits for staff.")
        elif any(differences.breaking(each.changes) for each in found):
            intro += " " + _(
                "The breaking changes below apply at once too, since their tools take no calls until then."
            )
        tables = version_acceptance.explained(
            request, _("How its system differs"), {each.tool: each.changes for each in found}
        )
        title = _("Re-import %s") % connector
        return self.ask(request, form, title, connector, intro=intro, tables=tables, submit=_("Re-import"), wide=True)

    @route("change", post=True)
    def reset_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        for circuit in filter(None, systems.circuits(connector).values()):
            health.reset(circuit.system, by=person(request))
        return self.done(
            request, _("Calls go through again. If the system still fails, they will stop again."), connector
        )

    @route("change", post=True, restores=True, locks=False)
    def live_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        services.go_live(connector, by=person(request))
        outdated_calls.cancel([connector.name], by=person(request))
        return self.done(
            request, _("Live. Calls are sent from now on. Those made in shadow mode never are."), connector
        )

    @route("view")
    def routing_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        detail = Detail(_("Routing history of %s") % connector, tables=[systems.routing(connector)])
        detail.buttons = [Button(_("Back"), url(connector))]
        return self.show(request, detail, connector)

    @route("change", post=True, owners=True)
    def disable_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        kill_switches.disable(connector, by=person(request))
        return self.done(request, _("Disabled. New calls are refused, and waiting ones are cancelled."), connector)

    @route("change", post=True, restores=True)
    def enable_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        kill_switches.enable(connector, by=person(request))
        return self.done(request, _("Enabled."), connector)

    @route("delete")
    def delete_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        effect = _("Its tools leave every grant, its secrets are erased and its waiting calls are cancelled.")
        return self.remove(request, connector, effect, kill_switches.delete_connector)


def _broken_grants(request: HttpRequest, connector: Connector) -> list[Notice]:
    granted = visibility.visible(request.user, Grant).filter(pk__in=connector.tools.values("grants"))
    entries = stored_rules.refused(granted)[:MOST_GRANTS]
    return [Notice(entry.text, Button(_("Open"), url(entry.row)), "bad") for entry in entries]


def _redirect_uri(row: Connector) -> str:
    by_oauth = any(isinstance(personal_auth(view.config), UserOAuth2) for view in row.everywhere().values())
    return accounts.redirect_uri(row.name) if by_oauth else ""


def _last_check(connector: Connector) -> str:
    last = Patrol.objects.filter(pk=connector.pk).first()
    if last is None or last.checked_at is None:
        return _("due") if connector.enabled and connector.settings.mode == "live" else ""
    if last.down:
        return when(last.checked_at) + _(", but the system did not answer")
    return when(last.checked_at)


def _waiting_versions(connector: Connector) -> Table:
    rows = []
    for tool in lifecycle.pending(connector.tools.all()):
        state = badge(_("waits for staff"), "warn")
        if tool.switch_at:
            state = badge(_("takes effect at %s") % when(tool.switch_at))
        rows.append([link(tool), _("removal") if tool.leaving else _("new version"), state])
    return Table(_("Waiting versions"), [_("Tool"), _("Change"), _("State")], rows)
