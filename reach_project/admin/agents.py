"""An agent's pages: its settings, its roles and its client secret."""

import shlex
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from approvals.models import Approval
from permissions import access, services, signing
from permissions.models import Grant, Role
from reach_project.admin import fields, grants, signatures
from reach_project.admin.base import by_name, person, posted, route
from reach_project.admin.display import Detail, Notice, Table, badge, link, listed, when
from reach_project.admin.forms import Form
from reach_project.admin.named_people import PeopleAdmin
from registry import services as registry
from registry import visibility
from registry.adapters.base import BadConfig
from registry.models import Agent
from registry.settings import AgentSettings

OVERLAPS = [
    (24, gettext_lazy("in a day")),
    (1, gettext_lazy("in an hour")),
    (24 * 7, gettext_lazy("in a week")),
    (0, gettext_lazy("now")),
]


class AgentAdmin(PeopleAdmin):
    duties = ("own_agent",)
    list_display = ["name", "state", "role_names", "about"]
    list_filter = [by_name(Role, "roles__name")]
    search_fields = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Agent]:
        return super().get_queryset(request).prefetch_related("roles")

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        return [name for name in self.list_display if name != "role_names" or visibility.may_list(request.user, Role)]

    @admin.display(description=gettext_lazy("state"), ordering="suspended")
    def state(self, agent: Agent) -> str:
        return badge(_("suspended"), "bad") if agent.suspended else badge(_("active"), "good")

    @admin.display(description=gettext_lazy("roles"))
    def role_names(self, agent: Agent) -> str:
        return listed(map(link, agent.roles.all()))

    @admin.display(description=gettext_lazy("description"))
    def about(self, agent: Agent) -> str:
        return agent.settings.description[:120]

    def detail(self, request: HttpRequest, row: Agent) -> Detail:
        detail = Detail(row.name, badges=[self.state(row)])
        detail.buttons = self.buttons(request, row, edit=_("Edit"), people=_("People"), access=_("Request a tool"))
        detail.properties = [*fields.properties(AgentSettings, row.stored_settings), *self.people(row)]
        if visibility.may_list(request.user, Role):
            detail.properties.append((_("Roles"), self.role_names(row) or _("none")))
        if visibility.may_list(request.user, Grant):
            held = visibility.visible(request.user, Grant).filter(role__agents=row)
            detail.tables.append(grants.table(_("What it may call"), held, _("Nothing: it has no role with a grant.")))
            for subject in (signing.WILDCARD, signing.EXEMPTION):
                for approval in subject.waiting().filter(terms__agents__has_key=row.name):
                    waits = _("%s waits for two signatures.") % approval
                    detail.notices.append(Notice(waits, signatures.to_sign(approval)))
        asked = Approval.objects.filter(kind=access.ACCESS.kind, agent=row).order_by("-created_at")[: access.MOST]
        states = [[each.terms["tool"], when(each.created_at), each.get_state_display()] for each in asked]
        detail.tables.append(Table(_("Requests for access"), [_("Tool"), _("Asked at"), _("State")], states))
        working = row.secrets.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now())).order_by("-pk")
        if rows := [[when(each.created_at), when(each.expires_at) or _("until it is rotated")] for each in working]:
            rotate = next(iter(self.buttons(request, row, secret=_("Rotate"))), None)
            detail.tables.append(Table(_("Client secrets"), [_("Issued at"), _("Works")], rows, button=rotate))
        else:
            issue = next(iter(self.buttons(request, row, "primary", secret=_("Issue a client secret"))), None)
            detail.notices.append(Notice(_("It has no client secret, so it cannot open a session."), issue))
        return detail

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self._save(request, None, _("Add an agent"))

    @route("change")
    def edit_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        return self._save(request, agent, _("Edit %s") % agent)

    def _save(self, request: HttpRequest, agent: Agent | None, title: str) -> HttpResponse:
        form, name = Form(posted(request)), agent.name if agent else request.POST.get("name", "").strip()
        if not agent:
            form.fields["name"] = forms.CharField(label=_("Name"), max_length=64, help_text=_("Also its `client_id`."))
        form.fields["roles"] = forms.ModelMultipleChoiceField(
            visibility.visible(request.user, Role),
            label=_("Roles"),
            help_text=_("It may call only what its roles are granted."),
            initial=list(agent.roles.all()) if agent else [],
            required=False,
            widget=forms.CheckboxSelectMultiple,
        )
        form.add_settings(AgentSettings, agent.stored_settings if agent else {}, ["description", "user"])

        def save() -> None:
            if not agent:
                registry.require_new(Agent, name)
            saved = registry.save_agent(name, form.settings[AgentSettings], by=person(request))
            for warning in services.set_roles(saved, form.cleaned_data["roles"], by=person(request))[
                : grants.MOST_WARNINGS
            ]:
                messages.warning(request, warning)

        if form.attempt(save, f"agents.{name}"):
            return self.done(request, _("Saved %s.") % name, Agent.objects.get(name=name))
        return self.ask(request, form, title, agent, what_if=bool(agent))

    @route("change", owners=True)
    def access_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        form = Form(posted(request))
        form.fields["tool"] = forms.CharField(label=_("Tool"), help_text=_("Its full name, such as `erp.getOrder`."))
        form.fields["reason"] = forms.CharField(label=_("Reason"), widget=forms.Textarea({"rows": 3}))

        def save() -> None:
            access.request(agent.pk, form.cleaned_data["tool"], form.cleaned_data["reason"], by=person(request))

        if form.attempt(save):
            return self.done(request, _("Asked. Someone in security will decide."), agent)
        return self.ask(request, form, _("Request a tool for %s") % agent, agent, submit=_("Ask"))

    @route("change")
    def secret_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        """The secret is in the answer to this POST and nowhere else."""
        form, issued = Form(posted(request)), []
        count = agent.secrets.count()
        form.fields["count"] = forms.IntegerField(initial=count, widget=forms.HiddenInput)
        if count:
            form.fields["overlap"] = forms.TypedChoiceField(
                label=_("Earlier secrets stop working"),
                choices=OVERLAPS,
                coerce=int,
                required=False,
                help_text=_("Open sessions go on. If a secret has leaked, also suspend the agent, which ends them."),
            )

        def save() -> None:
            registry.lock_policy()
            # Or reloading the page would replace the secret that was just copied.
            if form.cleaned_data["count"] != agent.secrets.count():
                raise BadConfig(_("A secret was issued since this form was opened. To rotate it, start again."))
            overlap = timedelta(hours=form.cleaned_data.get("overlap") or 0)
            issued.append(registry.issue_client_secret(agent, overlap=overlap, by=person(request)))

        title = _("Client secret of %s") % agent
        if not form.attempt(save):
            intro = _("It is shown once. Give it to the application around the model, never to the model.")
            return self.ask(request, form, title, agent, intro=intro, submit=_("Rotate") if count else _("Issue"))
        login = ["-d", f"client_id={agent.name}", "-d", f"client_secret={issued[0]}"]
        curl = ["curl", f"{settings.REACH_PUBLIC_URL}/v1/token", "-d", "grant_type=client_credentials", *login]
        return self.render(request, "secret", title, agent, secret=issued[0], curl=shlex.join(curl))
