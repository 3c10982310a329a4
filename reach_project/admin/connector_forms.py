"""The forms that add or change a connector, and enter its secrets."""

from copy import copy
from typing import Any, cast

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from gateway.monitoring import schema_changes
from reach_project.admin import fields, pickers, uploads
from reach_project.admin.base import person, posted
from reach_project.admin.forms import Form, changed
from registry import describing, importing, secrets, services
from registry.adapters.base import JSON, BadConfig, Document, NeedsSecret
from registry.describing import Described
from registry.labels import Label
from registry.models import Connector, StoredDocument
from registry.settings import ConnectorSettings, plain, read

QUESTIONS = {
    Label.UNTRUSTED: (
        _("Can outsiders write what this system returns?"),
        _("Such as mail, tickets, public issues or web pages. Text like that can give an agent orders."),
    ),
    Label.OUTBOUND: (
        _("Can what agents write to this system reach outsiders?"),
        _("Then a write waits for a person, once its agent has read both outside text and private data."),
    ),
}


def _has_tables(connector: Connector) -> bool:
    return hasattr(connector.adapter_class, "table_names")


def awaits_tables(connector: Connector) -> bool:
    """Whether it is a database of which nothing has been chosen yet."""
    config = connector.stored_config
    return _has_tables(connector) and not (config.get("tables") or config.get("statements"))


class ConnectorForm(Form):
    name = forms.CharField(
        label=_("Name"),
        max_length=40,
        help_text=_("Its tools will be called `NAME.operation`. It cannot be changed later."),
    )
    document = forms.FileField(label=_("Document"), required=False)
    entry = forms.CharField(
        label=_("Main file"), required=False, help_text=_("Only for a zip: a path such as `api/openapi.yaml`.")
    )

    def __init__(self, request: HttpRequest, connector: Connector) -> None:
        super().__init__(posted(request), request.FILES or None)
        self.connector, self.by = connector, person(request)
        self.connector_name = connector.name or request.POST.get("name", "").strip()
        self.place = f"connectors.{self.connector_name}"
        adapter = connector.adapter_class
        if adapter.document_key:
            help_text = _("Its `%s` document: one file, or a zip of several.") % adapter.document_key
            if connector.pk:
                help_text += _(" Leave it empty to keep the last one.")
            self.fields["document"].help_text = help_text
        else:
            del self.fields["document"], self.fields["entry"]
        # An adapter puts first what every connector of its type needs.
        first = [key for key in adapter.config_class.model_fields if key != "mapping"][:2]
        self._has_tables = _has_tables(connector)
        self.add_settings(adapter.config_class, self._typed_config(), [*first, "password"])
        if "set-password.secret" in self.fields:
            self._ask_about_password()
        if self._has_tables:
            self._add_table_ticks()
        self._ask_about_labels()
        others = {key: value for key, value in connector.stored_settings.items() if key != "labels"}
        self.add_settings(ConnectorSettings, others, ["description", "mode"])
        del self.fields["set-labels"]
        digests = StoredDocument.objects.filter(pk=connector.pk).values_list("digest", flat=True)
        self.watch("document", digests.first(), changed(_("Document")))
        if connector.pk:
            del self.fields["name"]
        else:
            self.fields["set-mode"].initial = "shadow"
            self.fields["set-mode"].help_text = _(
                "Start in `shadow`: calls are decided and recorded, and nothing is sent. "
                "The connector's page shows what would have been, beside Go live."
            )

    def _ask_about_password(self) -> None:
        """A choice, since people would type the password itself into a box for its secret's name."""
        field = self.fields["set-password.secret"]
        field.label, field.help_text = _("Password"), ""
        yes = _("The account has one. It is entered after saving")
        field.widget = forms.Select(
            choices=[("", _("None, or the URL is a secret")), (field.initial or "password", yes)]
        )

    def _ask_about_labels(self) -> None:
        stored = self.connector.stored_settings.get("labels")
        for label, (question, help_text) in QUESTIONS.items():
            undecided = _("Not decided: yes, for this type") if label in self._own_labels else _("Not decided")
            choices = [("", undecided), ("yes", _("Yes")), ("no", _("No"))]
            self.fields[label.value] = forms.ChoiceField(
                label=question, help_text=help_text, choices=choices, required=False
            )
            if stored is not None:
                self.fields[label.value].initial = "yes" if label in stored else "no"
        self.fields[Label.PUBLIC.value] = forms.BooleanField(
            label=_("Nothing that it returns is confidential"),
            required=False,
            initial=Label.PUBLIC in (self._own_labels if stored is None else stored),
        )

    @property
    def _own_labels(self) -> set[str]:
        """Those that every write of this type has."""
        return set(self.connector.adapter_class.own_labels({}, {}, writes=True))

    def clean(self) -> None:
        super().clean()
        if self._has_tables:
            self._read_tables()
        answers = {label: self.cleaned_data.get(label) for label in QUESTIONS}
        is_public = self.cleaned_data.get(Label.PUBLIC)
        if not any(answers.values()) and (not is_public or Label.PUBLIC in self._own_labels):
            return
        stored = self.connector.stored_settings.get("labels") or []
        labels = {label for label, answer in answers.items() if answer == "yes"}
        labels |= {label for label, answer in answers.items() if not answer} & self._own_labels
        labels |= {Label.PUBLISHES}.intersection(stored)  # The form does not ask about it.
        if is_public:
            labels.add(Label.PUBLIC)
        self.settings[ConnectorSettings]["labels"] = stored if labels == set(stored) else sorted(map(str, labels))

    def _typed_config(self) -> JSON:
        """A table that is only read needs nothing but its tick."""
        config = dict(self.connector.stored_config)
        if self._has_tables and "tables" in config:
            config["tables"] = {name: options for name, options in config["tables"].items() if options}
        return config

    def _add_table_ticks(self) -> None:
        self.preview_label = _("List the tables")
        stored, sent = self.connector.stored_config.get("tables", ()), cast(Any, self.data).getlist("pick-tables")
        self.fields["pick-tables"] = pickers.ticks(_("Tables"), [], stored, sent)
        self.fields["set-tables"].label = _("More than reading")
        names = [name for name in self.fields if name not in ("pick-tables", "set-password.secret")]
        at = names.index("set-tables")
        self.order_fields([*names[:at], "set-password.secret", "pick-tables"])

    def list_tables(self) -> None:
        """Ask the database which tables it has. That may be slow, so never while the policy lock is held."""
        if not self._has_tables:
            return
        ticks: Any = self.fields["pick-tables"]
        asked = copy(self.connector)
        help_text: object = _("Agents can be granted a read of each table that is ticked.")
        try:
            if self.is_bound:
                config = self.settings[asked.adapter_class.config_class]
                asked.stored_config = plain(read(asked.adapter_class.config_class, config | {"tables": {}}))
            if asked.stored_config:
                names = describing.ask(asked, lambda adapter: cast(Any, adapter).table_names())
                ticks.choices = sorted({*ticks.choices, *((name, name) for name in names)})
            else:
                help_text = _("Enter the URL, and choose List the tables.")
        except NeedsSecret:
            help_text = _("Save, and enter the secrets on the next page. Its tables are then listed here.")
        except BadConfig as bad:
            help_text = _("The tables cannot be listed: %s") % self.in_words(bad.problems[0], "")
        ticks.help_text = help_text

    def _read_tables(self) -> None:
        config = self.settings[self.connector.adapter_class.config_class]
        typed, ticked = config.get("tables", {}), self.cleaned_data.get("pick-tables", [])
        if isinstance(typed, list) and all(isinstance(name, str) for name in typed):
            typed = dict.fromkeys(typed)
        if isinstance(typed, dict):  # Saving refuses anything else.
            stored = self.connector.stored_config.get("tables", {})
            unticked = stored.keys() - ticked
            tables: JSON = {name: {} for name in ticked} | typed
            config["tables"] = {name: options for name, options in tables.items() if name not in unticked}

    def describe(self) -> tuple[Document | None, Described | None]:
        """The slow half of saving, which takes no lock: read the upload, and ask the system for its tools."""
        uploaded = None
        if upload := self.cleaned_data.get("document"):
            uploaded = uploads.document_from(upload, self.cleaned_data["entry"], self.connector.adapter_class)
        document = uploaded
        if self.connector.pk:
            document = uploaded or importing.stored_document(self.connector)
        elif Connector.objects.filter(name=self.connector_name).exists():
            return uploaded, None  # Saving refuses the name.
        return uploaded, services.describe_connector(*self._entered(), document=document)

    def save(self, document: Document | None, described: Described | None) -> tuple[Connector, importing.Report]:
        if not self.connector.pk:
            services.require_new(Connector, self.connector_name)
        was_shadow = self.connector.pk and self.connector.settings.mode == "shadow"
        saved, report = services.save_connector(*self._entered(), document=document, described=described, by=self.by)
        if was_shadow and saved.settings.mode == "live" and (problems := secrets.problems(saved)):
            raise BadConfig(" ".join([services.STAYS_IN_SHADOW, *problems.values()]))
        schema_changes.follow_import(saved, report, by=self.by)
        return saved, report

    def _entered(self) -> tuple[str, str, JSON, JSON]:
        config = self.settings[self.connector.adapter_class.config_class]
        return self.connector_name, self.connector.type, config, self.settings[ConnectorSettings]


class SecretsForm(Form):
    def __init__(self, request: HttpRequest, connector: Connector) -> None:
        super().__init__(posted(request))
        self.connector, self.by = connector, person(request)
        entered_at = {secret.name: secret.entered_at.isoformat() for secret in connector.secrets.all()}
        self.watch("secrets", entered_at, changed(_("Secrets")))
        note = _("The destination changed while you typed. Open this page again, and check it.")
        self.watch("destination", secrets.slots(connector), str(note))
        self.destinations: list[tuple[str, str]] = []
        problems, views = secrets.problems(connector), connector.everywhere()
        for environment, view in views.items():
            where = f" ({environment})" if len(views) > 1 else ""
            for key, value in view.config.destination().items():
                self.destinations.append((fields.label_of(key) + where, fields.as_text(value)))
            for name in sorted(view.config.secret_names()):
                help_text = problems.get(view.slot(name), _("It is set. Leave this empty to keep it."))
                self.fields[f"secret-{view.slot(name)}"] = forms.CharField(
                    label=name + where, required=False, help_text=help_text, widget=WriteOnly
                )

    def clean(self) -> None:
        if not (self.errors or any(self.cleaned_data[f"secret-{slot}"] for slot in secrets.slots(self.connector))):
            self.add_error(None, _("Enter at least one secret."))

    def save(self) -> None:
        for slot in secrets.slots(self.connector):
            if value := self.cleaned_data[f"secret-{slot}"]:
                services.set_connector_secret(self.connector, slot, value.replace("\r\n", "\n"), by=self.by)


class WriteOnly(forms.Textarea):
    """Never shows a value. It has several lines, because a password input would join those of a PEM key."""

    def __init__(self) -> None:
        super().__init__({"rows": 2, "class": "secret", "autocomplete": "off", "spellcheck": "false"})

    def format_value(self, value: Any) -> None:
        return None
