"""A connector's pages: add it from a document, change it, and enter its secrets."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from reach_project.admin import changes, fields, submissions, uploads
from reach_project.admin.base import person, posted, route
from reach_project.admin.display import RISK_TONES, Button, Detail, Notice, Table, badge, code, link, url
from reach_project.admin.forms import Form
from reach_project.admin.named_people import PeopleAdmin
from reach_project.admin.tools import lowering_waits, suspects
from registry import adapters, approval_requirements, importing, secrets, services
from registry.adapters.base import JSON, BadConfig
from registry.models import RISKS, Connector, StoredDocument, Tool
from registry.settings import ConnectorSettings


class ConnectorForm(Form):
    def __init__(self, request: HttpRequest, connector: Connector) -> None:
        super().__init__(posted(request), request.FILES or None)
        adapter = connector.adapter_class
        if not connector.pk:
            help_text = _("Its tools will be called `NAME.operation`. It cannot be changed later.")
            self.fields["name"] = forms.CharField(label=_("Name"), max_length=40, help_text=help_text)
        if adapter.document_key:
            help_text = _("Its `%s` document: one file, or a zip of several.") % adapter.document_key
            kept = _(" Leave it empty to keep the last one.") if connector.pk else ""
            self.fields["document"] = forms.FileField(label=_("Document"), required=False, help_text=help_text + kept)
            self.fields["entry"] = forms.CharField(
                label=_("Main file"), required=False, help_text=_("Only for a zip: a path such as `api/openapi.yaml`.")
            )
        # An adapter puts first what every connector of its type needs.
        first = [key for key in adapter.config_class.model_fields if key != "mapping"][:2]
        self.add_settings(adapter.config_class, connector.stored_config, first)
        self.add_settings(ConnectorSettings, connector.stored_settings, ["description", "mode"])
        digests = StoredDocument.objects.filter(pk=connector.pk).values_list("digest", flat=True)
        self.watch("document", _("Document"), digests.first())
        if not connector.pk:
            self.fields["set-mode"].initial = "shadow"
            self.fields["set-mode"].help_text = _(
                "Start in `shadow`: calls are decided and recorded, and nothing is sent. "
                "The connector's page shows what would have been, beside Go live."
            )


class ConnectorAdmin(PeopleAdmin):
    duties = ("own_connector", "approve_connector")
    list_display = ["name", "type", "state", "tool_count", "about"]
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

    @admin.display(description=gettext_lazy("tools"), ordering="offered")
    def tool_count(self, connector: Any) -> str:
        return f"{connector.offered:,}"

    @admin.display(description=gettext_lazy("description"))
    def about(self, connector: Connector) -> str:
        return connector.settings.description[:120]

    def detail(self, request: HttpRequest, row: Connector) -> Detail:
        detail = Detail(row.name, badges=[self.state(row)], notices=self.notices(request, row))
        detail.buttons = self.buttons(request, row, edit=_("Edit or import"), people=_("People"))
        detail.properties = [
            (_("Type"), row.type),
            (_("Document"), StoredDocument.objects.filter(connector=row).values_list("entry", flat=True).first()),
            *fields.properties(row.adapter_class.config_class, row.stored_config),
            *fields.properties(ConnectorSettings, row.stored_settings),
            *self.people(row),
        ]
        counts = dict(row.tools.filter(removed=False).values_list("risk").annotate(Count("pk")).order_by())
        risks = [[badge(label, RISK_TONES[risk]), f"{counts.get(risk, 0):,}"] for risk, label in RISKS]
        browse = Button(_("Classify and grant") if self.may(request, "change") else _("List"), url(Tool, connector=row))
        detail.tables.append(Table(_("Tools"), [_("Risk"), _("Tools")], risks, button=browse))
        problems = secrets.problems(row)
        states = [
            [
                code(name),
                view.environment,
                badge(_("not usable"), "bad") if view.slot(name) in problems else badge(_("set"), "good"),
            ]
            for view in row.everywhere().values()
            for name in sorted(view.config.secret_names())
        ]
        enter = next(iter(self.buttons(request, row, secrets=_("Replace"))), None)
        detail.tables.append(
            Table(_("Secrets"), [_("Name"), _("Environment"), _("State")], states, button=None if problems else enter)
        )
        return detail

    def notices(self, request: HttpRequest, connector: Connector) -> list[Notice]:
        enter = next(iter(self.buttons(request, connector, "primary", secrets=_("Enter secrets"))), None)
        notices = [Notice(problem, enter) for problem in secrets.problems(connector).values()]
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
            notices.append(Notice(lowering_waits(count), which))
        return notices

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
            return self.show(request, Detail(title, notices=[Notice(problem)], buttons=more.get("tabs", [])), None)
        name, adapter = connector.name or request.POST.get("name", "").strip(), connector.adapter_class
        place, prepared = f"connectors.{name}", dict[str, Any]()

        def given(form: Form) -> tuple[str, str, JSON, JSON]:
            return name, connector.type, form.settings[adapter.config_class], form.settings[ConnectorSettings]

        def describe(form: Form) -> None:
            upload = form.cleaned_data.get("document")
            document = uploads.document_from(upload, form.cleaned_data["entry"], adapter) if upload else None
            prepared["document"] = document
            if connector.pk:
                document = document or importing.stored_document(connector)
            elif Connector.objects.filter(name=name).exists():
                return  # Saving refuses the name.
            prepared["described"] = services.describe_connector(*given(form), document=document)

        def ask(form: Form) -> HttpResponse:
            if "document" in form.files:
                form.add_error("document", _("Choose the file again."))
            return self.ask(request, form, title, connector if connector.pk else None, **more)

        def store() -> HttpResponse:
            # The form is built again under the lock, since the connector may have changed while it was described.
            current = get_object_or_404(Connector, pk=connector.pk) if connector.pk else connector
            form, saved = ConnectorForm(request, current), []

            def save() -> None:
                if not connector.pk:
                    services.require_new(Connector, name)
                saved.append(services.save_connector(*given(form), **prepared, by=person(request)))

            if not form.attempt(save, place):
                return ask(form)
            current, report = saved[0]
            if "document" in form.files or report.kept or any(report.by_outcome().values()):
                submissions.current().target = url(current)
                return self.show(request, self.report(request, current, report), current)
            return self.done(request, _("Saved %s.") % current, current)

        form = ConnectorForm(request, connector)
        if not (form.is_valid() and form.run(partial(describe, form), place)):
            return ask(form)
        return submissions.handle(request, store, edits=bool(connector.pk))

    def report(self, request: HttpRequest, connector: Connector, report: importing.Report) -> Detail:
        outcome = report.by_outcome()
        summary = _(
            "Tools: %(added)s added, %(changed)s changed, %(removed)s removed, %(waiting)s waiting for staff. "
            "A new tool is granted to nobody."
        )
        detail = Detail(
            _("Imported %s") % connector, summary % {key: f"{len(names):,}" for key, names in outcome.items()}
        )
        detail.buttons = [
            Button(_("Open the connector"), url(connector)),
            Button(_("Classify and grant"), url(Tool, connector=connector), style="primary"),
        ]
        detail.notices = self.notices(request, connector)
        detail.properties = list(fields.properties(connector.adapter_class.config_class, connector.stored_config))
        notable = [
            [link(tool), badge(report.notable[tool.name], "warn"), code(f"{tool.method} {tool.path}")]
            for tool in connector.tools.filter(name__in=report.notable)
        ]
        detail.tables = [
            Table(_("Held until classified"), [_("Tool"), _("Looks like"), _("Operation")], notable),
            changes.table(_("Waiting for staff"), {name: report.changes[name] for name in report.waiting}),
            changes.table(_("Applied"), {name: report.changes[name] for name in (*report.removed, *report.changed)}),
            Table(_("Warnings"), [], [[warning] for warning in report.warnings]),
        ]
        return detail

    @route("change")
    def secrets_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        form, problems = Form(posted(request)), secrets.problems(connector)
        destination, names = secrets.digest_of(secrets.slots(connector)), secrets.slots(connector)
        form.fields["destination"] = forms.CharField(initial=destination, widget=forms.HiddenInput)
        entered_at = {secret.name: secret.entered_at.isoformat() for secret in connector.secrets.all()}
        form.watch("secrets", _("Secrets"), entered_at)
        views, properties = connector.everywhere(), []
        for environment, view in views.items():
            where = f" ({environment})" if len(views) > 1 else ""
            properties += [
                (fields.label_of(key) + where, fields.as_text(value))
                for key, value in view.config.destination().items()
            ]
            for name in sorted(view.config.secret_names()):
                help_text = problems.get(view.slot(name), _("It is set. Leave this empty to keep it."))
                form.fields[f"secret-{view.slot(name)}"] = forms.CharField(
                    label=name + where, required=False, help_text=help_text, widget=WriteOnly
                )

        def save() -> None:
            entered = {name: value for name in names if (value := form.cleaned_data[f"secret-{name}"])}
            if not entered:
                raise BadConfig(_("Enter at least one secret."))
            for name, value in entered.items():
                services.set_connector_secret(connector, name, value.replace("\r\n", "\n"), by=person(request))

        if form.is_valid() and form.cleaned_data["destination"] != destination:
            form.add_error(None, _("The destination changed while you typed. Open this page again, and check it."))
        elif form.attempt(save):
            return self.done(request, _("Stored, encrypted."), connector)
        intro = _("A secret is never shown again, and is sent only to its own destination:")
        return self.ask(request, form, _("Secrets of %s") % connector, connector, intro=intro, properties=properties)


class WriteOnly(forms.Textarea):
    """Never shows a value. It has several lines, because a password input would join those of a PEM key."""

    def __init__(self) -> None:
        super().__init__({"rows": 2, "class": "secret", "autocomplete": "off", "spellcheck": "false"})

    def format_value(self, value: Any) -> None:
        return None
