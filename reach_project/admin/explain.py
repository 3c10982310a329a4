"""The explain page, and the "Why?" link that leads to it from an event."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import exactjson
from audit.models import Event
from gateway.services import what_if
from gateway.services.explain import WITH_ACCOUNTS, Explanation, explain
from permissions import memory, sentences, snapshot
from permissions.insight.models import Explanation as Page
from permissions.live import Caller
from permissions.models import Grant, Session
from reach_project.admin.base import BaseAdmin, posted, route
from reach_project.admin.display import Detail, Notice, Table, badge, link, pretty, url, when
from reach_project.admin.forms import Form
from reach_project.admin.what_if import verdict_badge
from reach_project.login.identities import identified
from reach_project.policy_tests.cases import Call
from registry import spelling, visibility
from registry.adapters.base import JSON, BadConfig
from registry.models import Agent, Tool
from registry.settings import read

_TYPED = ("user", "tenant", "scene", "scope", "claims", "sign_in", "labels")


def described(rules: JSON, *first: str) -> str:
    """A grant's terms, for a cell of a table."""
    return format_html('<div class="limits">{}</div>', "\n".join([*filter(None, first), sentences.terms(rules)]))


class ObjectField(forms.CharField):
    """A JSON object, read as the gateway reads one."""

    def clean(self, value: Any) -> JSON | None:
        if not (text := super().clean(value)):
            return None
        try:
            found = exactjson.parse(text.encode(), max_depth=64)
        except exactjson.BadJSON as exc:
            raise forms.ValidationError(str(exc)) from None
        if not isinstance(found, dict):
            raise forms.ValidationError(_('Write a JSON object, such as {"id": 7}.'))
        return found


class ExplainForm(Form):
    agent = forms.ModelChoiceField(Agent.objects.all(), label=gettext_lazy("Agent"), to_field_name="name")
    tool = forms.CharField(label=gettext_lazy("Tool"), max_length=320)
    params = ObjectField(
        label=gettext_lazy("Parameters"),
        required=False,
        widget=forms.Textarea({"rows": 4, "placeholder": '{"id": 7}'}),
    )
    session = forms.ModelChoiceField(
        Session.objects.select_related("agent"),
        label=gettext_lazy("Session"),
        required=False,
        widget=forms.TextInput,
        help_text=gettext_lazy("The id of a real session. Or leave it empty, and describe one below."),
        error_messages={"invalid_choice": gettext_lazy("There is no such session.")},
    )
    user = forms.CharField(label=gettext_lazy("User"), required=False)
    tenant = forms.CharField(label=gettext_lazy("Tenant"), required=False)
    scene = forms.CharField(label=gettext_lazy("Scene"), required=False)
    scope = forms.CharField(
        label=gettext_lazy("Scope"), required=False, help_text=gettext_lazy("Names or patterns, with spaces between.")
    )
    claims = ObjectField(
        label=gettext_lazy("Claims"),
        required=False,
        help_text=gettext_lazy("A JSON object. With one, even `{}`, the user counts as verified."),
    )
    sign_in = forms.BooleanField(label=gettext_lazy("The user has signed in from their own client"), required=False)
    labels = forms.MultipleChoiceField(
        label=gettext_lazy("It has been given"),
        required=False,
        choices=[
            ("untrusted", gettext_lazy("text that outsiders can write")),
            ("private", gettext_lazy("private data")),
        ],
        widget=forms.CheckboxSelectMultiple,
    )

    def clean(self) -> None:
        given = self.cleaned_data
        if session := given.get("session"):
            if given.get("agent") not in (None, session.agent):
                self.add_error("session", _("This is a session of %s.") % session.agent)
            elif any(given.get(name) for name in _TYPED):
                self.add_error("session", _("Name a real session or describe one, but not both."))
        elif not self.errors:
            try:
                self.caller()
            except BadConfig as error:
                self.add_error(None, str(error))

    def caller(self) -> Caller:
        given = self.cleaned_data
        if isinstance(session := given["session"], Session):
            return memory.caller_of(session)
        typed = {name: given[name] or None for name in ("user", "tenant", "scene", "sign_in")}
        typed |= {"scope": given["scope"].split() or None, "claims": given["claims"], "labels": given["labels"]}
        call = read(Call, {"agent": given["agent"].name, "tool": given["tool"], **typed})
        return identified(call.caller(given["agent"]), given["agent"])


def _answer(found: Explanation) -> Detail:
    detail = Detail(_("With today's policy, this call is"))
    detail.badges = [verdict_badge(found.verdict) if found.verdict else badge(_("decided by a lookup"), "warn")]
    listed = _("The session's list of tools has it.") if found.offered else _("The session's list of tools lacks it.")
    if found.branches[0].lookups:
        detail.summary = _("The gateway first makes a lookup. This page sends nothing, so it shows each outcome.")
        rows = [[each.assuming, verdict_badge(each.verdict), each.reason] for each in found.branches]
        detail.tables.append(Table(_("Lookups"), [_("Outcome"), _("Verdict"), _("Reason")], rows))
    else:
        detail.summary = found.branches[0].reason
    detail.summary += f" {listed}"
    if not found.complete:
        detail.notices.append(Notice(_("The lookups can turn out in more ways than are shown.")))
    rows = [
        [
            link(Grant(pk=grant.id)),
            grant.role,
            described(grant.stored_rules),
            verdict_badge(each.verdict),
            f"{each.assuming}\n{each.reason}".strip(),
        ]
        for grant, branches in found.grants
        for each in branches
    ]
    columns = [_("Grant"), _("Role"), _("Limits"), _("Alone"), _("Reason")]
    detail.tables.append(Table(_("Its grants for this tool"), columns, rows, _("None of its roles is granted it.")))
    return detail


def _recorded(event: Event) -> dict[str, Any]:
    """The form, as the event would fill it in."""
    filled: JSON = {"agent": event.agent, "tool": event.tool, "params": pretty(event.details.get("params") or {})}
    if event.session_id and Session.objects.filter(pk=event.session_id).exists():
        return filled | {"session": event.session_id}
    filled["labels"] = event.details.get("labels", [])
    return filled | {"user": event.user, "tenant": event.tenant, "scene": event.details.get("scene", "")}


@admin.register(Page)
class ExplainAdmin(BaseAdmin):
    detail_pages = False

    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        initial: dict[str, Any] = {name: request.GET.get(name) for name in ("agent", "tool", "session")}
        data, properties = posted(request), []
        event = self._event(request)
        if event:
            initial = _recorded(event)
            if not data and not what_if.is_masked(event):
                data = initial
            said = event.details.get("why") or event.details.get("error", {}).get("message")
            properties = [(_("Recorded"), link(event, f"{event.type}, {when(event.at)}")), (_("Reason then"), said)]
            if data and (data.get("agent"), data.get("tool")) != (event.agent, event.tool):
                properties = []  # The question is now about another call.
        form = ExplainForm(data, initial=initial)
        intro = _(
            "Runs the gateway's own decision, and sends nothing. Rate limits and the system's health are left out."
        )
        if event and data is None:
            intro = _("Some of the recorded parameters are masked. Put values in their place, and press Explain.")
        more: dict[str, Any] = {
            "intro": intro,
            "properties": properties,
            "submit": _("Explain"),
            "refusal": _("This cannot be explained yet."),
        }
        answer = self._explain(form) if form.is_valid() else None
        back = url(event) if event else url(Agent)
        return self.ask(request, form, _("Explain a call"), answer=answer, back=back, **more)

    def _event(self, request: HttpRequest) -> Event | None:
        pk = request.GET.get("event")
        if not pk:
            return None
        if not pk.isdecimal() or len(pk) >= 19:
            raise Http404
        return get_object_or_404(visibility.visible(request.user, Event), type__in=what_if.RECORDED, pk=pk)

    def _explain(self, form: ExplainForm) -> Detail:
        given, now = form.cleaned_data, timezone.now()
        name, params, session = given["tool"], given["params"] or {}, given["session"]
        found = explain(snapshot.load(), form.caller(), name, params, now, WITH_ACCOUNTS)
        detail = _answer(found)
        if session and (session.ended_at or session.expires_at <= now):
            text = _("This session is over, so its token fails. The verdict is for one like it.")
            detail.notices.append(Notice(text))
        if not found.grants and name not in (names := set(Tool.objects.values_list("name", flat=True))):
            hint = spelling.suggestion(spelling.nearest(name, names))
            detail.notices.append(Notice(_("There is no tool of this name.") + hint))
        if what_if.MASK.search(exactjson.dumps(params).decode()):
            detail.notices.append(Notice(_("The parameters still hold a mask, which was taken as the value itself.")))
        return detail


def url_for(request: HttpRequest, event: Event) -> str:
    """The page that explains the event's call. Empty if it records no decision, or the person may not open that."""
    decided = event.type in what_if.RECORDED and event.agent and event.tool and "lookup_for" not in event.details
    if decided and visibility.may_list(request.user, Page):
        return url(Page, event=event.pk)
    return ""
