"""An agent's pages: its settings, roles and client secret, and suspending or deleting it."""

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

from approvals.label_holds import LABEL_HOLDS
from approvals.models import Approval
from audit.models import Event
from gateway.models import Call
from gateway.services import kill_switches
from permissions import access, services, signing
from permissions.insight.models import Access, Explanation
from permissions.models import Grant, Role, Session
from reach_project.admin import exposure, fields, grants, named_people, signatures
from reach_project.admin.base import BaseAdmin, by_name, lists, person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, badge, link, listed, url, when
from reach_project.admin.forms import Form
from registry import services as registry
from registry import visibility
from registry.models import Agent
from registry.settings import AgentSettings


class AgentForm(Form):
    name = forms.CharField(label=gettext_lazy("Name"), max_length=64, help_text=gettext_lazy("Also its `client_id`."))
    roles = forms.ModelMultipleChoiceField(
        Role.objects.none(),
        label=gettext_lazy("Roles"),
        help_text=gettext_lazy("It may call only what its roles are granted."),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )

    def __init__(self, request: HttpRequest, agent: Agent | None) -> None:
        super().__init__(posted(request))
        self.is_new, self.by = agent is None, person(request)
        self.fields["roles"].queryset = visibility.visible(request.user, Role)  # type: ignore[attr-defined]
        self.agent_name = request.POST.get("name", "").strip()
        if agent:
            del self.fields["name"]
            self.agent_name = agent.name
            self.initial["roles"] = list(agent.roles.all())
        self.add_settings(AgentSettings, agent.stored_settings if agent else {}, ["description", "user"])

    def save(self) -> list[str]:
        """Returns warnings about the roles."""
        if self.is_new:
            registry.require_new(Agent, self.agent_name)
        agent = registry.save_agent(self.agent_name, self.settings[AgentSettings], by=self.by)
        return services.set_roles(agent, self.cleaned_data["roles"], by=self.by)


class AccessForm(Form):
    tool = forms.CharField(label=gettext_lazy("Tool"), help_text=gettext_lazy("Its full name, such as `erp.getOrder`."))
    reason = forms.CharField(label=gettext_lazy("Reason"), widget=forms.Textarea({"rows": 3}))


class ClientSecretForm(Form):
    overlap = forms.TypedChoiceField(
        label=gettext_lazy("Earlier secrets stop working"),
        choices=[
            (24, gettext_lazy("in a day")),
            (1, gettext_lazy("in an hour")),
            (24 * 7, gettext_lazy("in a week")),
            (0, gettext_lazy("now")),
        ],
        coerce=int,
        required=False,
        help_text=gettext_lazy("Open sessions go on. If a secret has leaked, also suspend the agent, which ends them."),
    )

    def __init__(self, request: HttpRequest, agent: Agent) -> None:
        super().__init__(posted(request))
        self.agent, self.by, self.earlier = agent, person(request), agent.secrets.count()
        # Otherwise reloading the page would replace the secret that was just copied.
        note = _("A secret was issued since this form was opened. To rotate it, start again.")
        self.watch("secrets", self.earlier, note)
        if not self.earlier:
            del self.fields["overlap"]

    def save(self) -> str:
        overlap = timedelta(hours=self.cleaned_data.get("overlap") or 0)
        return registry.issue_client_secret(self.agent, overlap=overlap, by=self.by)


@admin.register(Agent)
class AgentAdmin(BaseAdmin):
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
        detail = Detail(row.name, badges=[self.state(row)], links=self._links(request, row))
        detail.buttons = self.buttons(
            request, row, edit=_("Edit"), people=_("People"), access=_("Request a tool"), delete=_("Delete")
        )
        if row.suspended:
            detail.buttons += self.buttons(request, row, "primary", reinstate=_("Reinstate"))
        else:
            detail.buttons += self.buttons(request, row, "danger", suspend=_("Suspend"))
        detail.properties = [*fields.properties(AgentSettings, row.stored_settings), *named_people.properties(row)]
        if visibility.may_list(request.user, Role):
            detail.properties.append((_("Roles"), self.role_names(row) or _("none")))
            detail.notices += exposure.of_agent(request, row)

        if visibility.may_list(request.user, Grant):
            held = visibility.visible(request.user, Grant).filter(role__agents=row)
            detail.tables.append(grants.table(_("What it may call"), held, _("Nothing: it has no role with a grant.")))
            unsigned = list(LABEL_HOLDS.waiting().filter(subject_id=str(row.pk)))
            for subject in (signing.WILDCARD, signing.EXEMPTION):
                unsigned += subject.waiting().filter(terms__agents__has_key=row.name)
            for approval in unsigned:
                text = _("%s waits for two signatures.") % approval
                detail.notices.append(Notice(text, signatures.to_sign(approval)))
        asked = Approval.objects.filter(kind=access.ACCESS.kind, agent=row).order_by("-created_at")[: access.MOST]
        states = [[each.terms["tool"], when(each.created_at), each.get_state_display()] for each in asked]
        detail.tables.append(Table(_("Requests for access"), [_("Tool"), _("Asked at"), _("State")], states))

        working = row.secrets.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now())).order_by("-pk")
        if working:
            rows = [[when(each.created_at), when(each.expires_at) or _("until it is rotated")] for each in working]
            rotate = self.button(request, row, secret=_("Rotate"))
            detail.tables.append(Table(_("Client secrets"), [_("Issued at"), _("Works")], rows, button=rotate))
        else:
            issue = self.button(request, row, "primary", secret=_("Issue a client secret"))
            detail.notices.append(Notice(_("It has no client secret, so it cannot open a session."), issue))
        return detail

    def _links(self, request: HttpRequest, agent: Agent) -> list[Button]:
        links = []
        if not agent.suspended and admin.site.get_model_admin(Session).has_add_permission(request):
            links.append(Button(_("Issue a long token"), url(Session, "add", agent=agent.pk)))
        if visibility.may_list(request.user, Access):
            links.append(Button(_("What it can do"), url(Access, agent=agent.name)))
            links.append(Button(_("Explain a call"), url(Explanation, agent=agent.name)))
        return links + lists(request, Session, Call, agent=agent.pk) + lists(request, Event, agent=agent.name)

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self.edit_page(request, None)

    @route("change")
    def edit_page(self, request: HttpRequest, agent: Agent | None) -> HttpResponse:
        form = AgentForm(request, agent)
        if not form.attempt(form.save, f"agents.{form.agent_name}"):
            title = _("Edit %s") % agent if agent else _("Add an agent")
            return self.ask(request, form, title, agent, what_if=bool(agent))
        for warning in form.result[: grants.MOST_WARNINGS]:
            messages.warning(request, warning)
        return self.done(request, _("Saved %s.") % form.agent_name, Agent.objects.get(name=form.agent_name))

    @route("change")
    def people_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        return named_people.edit(self, request, agent)

    @route("change", owners=True)
    def access_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        form = AccessForm(posted(request))
        if form.attempt(lambda: access.request(agent.pk, **form.cleaned_data, by=person(request))):
            return self.done(request, _("Asked. Someone in security will decide."), agent)
        return self.ask(request, form, _("Request a tool for %s") % agent, agent, submit=_("Ask"))

    @route("change")
    def secret_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        """The secret is in the answer to this POST and nowhere else."""
        form = ClientSecretForm(request, agent)
        title = _("Client secret of %s") % agent
        if not form.attempt(form.save):
            intro = _("It is shown once. Give it to the application around the model, never to the model.")
            submit = _("Rotate") if form.earlier else _("Issue")
            return self.ask(request, form, title, agent, intro=intro, submit=submit)
        login = ["-d", f"client_id={agent.name}", "-d", f"client_secret={form.result}"]
        curl = ["curl", f"{settings.REACH_PUBLIC_URL}/v1/token", "-d", "grant_type=client_credentials", *login]
        return self.render(request, "secret", title, agent, secret=form.result, curl=shlex.join(curl))

    @route("change", post=True, owners=True)
    def suspend_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        kill_switches.suspend(agent, by=person(request))
        return self.done(request, _("Suspended. Its sessions have ended, and its waiting calls are cancelled."), agent)

    @route("change", post=True, restores=True)
    def reinstate_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        kill_switches.reinstate(agent, by=person(request))
        return self.done(request, _("Reinstated. It can open new sessions."), agent)

    @route("delete")
    def delete_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        effect = _("Its secrets and sessions stop working, and its waiting calls are cancelled. Its events stay.")
        return self.remove(request, agent, effect, kill_switches.delete_agent)
