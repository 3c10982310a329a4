"""Adds to a connector's pages its health and drift, going live, its activity, its stop button and deleting it."""

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from audit.models import Event
from gateway.models import Call
from gateway.monitoring import drift, health
from gateway.services import kill_switches
from permissions.insight.models import Access
from reach_project.admin import changes, connectors, systems, version_acceptance
from reach_project.admin.base import lists, person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, badge, link, url, when
from reach_project.admin.forms import Form
from registry import differences, importing, lifecycle, services, visibility
from registry.adapters.base import BadConfig
from registry.models import Connector, Patrol, Tool


@admin.register(Connector)
class ConnectorAdmin(connectors.ConnectorAdmin):
    def detail(self, request: HttpRequest, row: Connector) -> Detail:
        detail = super().detail(request, row)
        detail.buttons[1:1] = self.buttons(request, row, reimport=_("Re-import"))
        if row.enabled and row.settings.mode == "live":
            detail.buttons[2:2] = self.buttons(request, row, check=_("Check now"))
        detail.properties.append((_("Checked for drift"), self._last_check(row)))
        detail.tables[:0] = self._tables(request, row)
        detail.buttons += self.buttons(request, row, delete=_("Delete"))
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
        return detail

    def _button(self, request: HttpRequest, row: Connector, **label: str) -> Button | None:
        return next(iter(self.buttons(request, row, "primary", **label)), None)

    def _last_check(self, connector: Connector) -> str:
        last = Patrol.objects.filter(pk=connector.pk).first()
        if last is None or last.checked_at is None:
            return _("due") if connector.enabled and connector.settings.mode == "live" else ""
        return when(last.checked_at) + (_(", but the system did not answer") if last.down else "")

    def _tables(self, request: HttpRequest, row: Connector) -> list[Table]:
        waiting = [
            [
                link(tool),
                _("removal") if tool.leaving else _("new version"),
                badge(_("takes effect at %s") % when(tool.switch_at))
                if tool.switch_at
                else badge(_("waits for staff"), "warn"),
            ]
            for tool in lifecycle.pending(row.tools.all())
        ]
        tables = [
            changes.table(_("How its system differs"), {each.tool.name: each.changes for each in drift.findings(row)}),
            Table(_("Waiting versions"), [_("Tool"), _("Change"), _("State")], waiting),
        ]
        if row.settings.mode == "live":
            tables.append(systems.health(systems.circuits(row)))
        elif visibility.may_list(request.user, Event):
            tables.append(systems.shadowed(row))
            tables[-1].button = self._button(request, row, live=_("Go live"))
        return tables

    def notices(self, request: HttpRequest, connector: Connector) -> list[Notice]:
        found = super().notices(request, connector)
        troubled = [name for name, circuit in systems.circuits(connector).items() if systems.is_troubled(circuit)]
        if troubled and connector.settings.mode == "live":
            text = _("Its system keeps failing in %s, so calls are refused. That ends by itself once it recovers.")
            found.insert(
                0, Notice(text % ", ".join(troubled), self._button(request, connector, reset=_("Reset")), "bad")
            )
        if count := connector.tools.filter(removed=False).exclude(drift="").count():
            text = ngettext(
                "%d tool no longer matches the system, and takes no calls.",
                "%d tools no longer match the system, and take no calls.",
                count,
            )
            found.append(Notice(text % count, self._button(request, connector, reimport=_("Re-import")), "bad"))
        if count := lifecycle.undecided(connector.tools.all()).count():
            text = ngettext("A change to %d tool waits for staff.", "Changes to %d tools wait for staff.", count)
            found.append(Notice(text % count, self._button(request, connector, review=_("Review the changes"))))
        problems = Patrol.objects.filter(pk=connector.pk).values_list("problems", flat=True).first()
        found += [Notice(_("The last check for drift failed. %s") % problem) for problem in problems or ()]
        if connector.settings.mode == "shadow":
            found.append(
                Notice(
                    _("Shadow mode: calls are decided and recorded, and nothing is sent until it goes live."), tone=""
                )
            )
        return found

    @route("change")
    def review_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        return version_acceptance.review(self, request, connector, lifecycle.undecided(connector.tools.all()))

    @route("change", post=True, owners=True)
    def check_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        try:
            last = drift.check(connector, by=person(request))
        except BadConfig as bad:
            messages.error(request, str(bad))
            return redirect(url(connector))
        if last.down or last.problems:
            messages.warning(
                request, _("The system did not answer.") if last.down else _("The check was not complete.")
            )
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
        form, reports = Form(posted(request)), list[importing.Report]()
        form.fields["shown"] = forms.CharField(widget=forms.HiddenInput)

        def reimport() -> None:
            reports.append(drift.reimport(connector, shown=form.cleaned_data["shown"], by=person(request)))

        # In no transaction, since it goes on to probe the system, whose event must be committed first.
        if form.is_valid() and form.run(reimport):
            return self.show(request, self.report(request, connector, reports[0]), connector)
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

    @route("change", post=True, restores=True)
    def live_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        services.go_live(connector, by=person(request))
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
