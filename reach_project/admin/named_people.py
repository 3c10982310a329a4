"""The page on which people are named for a connector or an agent."""

from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reach_project.admin.base import BaseAdmin, person, posted
from reach_project.admin.display import listed
from reach_project.admin.forms import Form
from registry import staff
from registry.models import Agent, Connector

# By model, each duty's label and help text.
DUTIES: dict[type, dict[staff.Duty, tuple[Any, Any]]] = {
    Connector: {
        "own_connector": (_("Owners"), _("They see it, its tools and its calls, and can disable it.")),
        "approve_connector": (
            _("Approvers"),
            _("They alone decide its held calls. With nobody named, the group `approvers` does."),
        ),
    },
    Agent: {
        "own_agent": (
            _("Owners"),
            _("They see it, its sessions and its calls, and can stop it. They cannot approve its calls."),
        ),
    },
}


class PeopleForm(Form):
    def __init__(self, request: HttpRequest, row: Connector | Agent) -> None:
        super().__init__(posted(request))
        self.row, self.by = row, person(request)
        for duty, (label, help_text) in DUTIES[type(row)].items():
            named = [each.pk for each in staff.named(duty, row)]
            self.fields[duty] = forms.ModelMultipleChoiceField(
                User.objects.filter(Q(is_active=True, is_staff=True) | Q(pk__in=named)).order_by("username"),
                label=label,
                help_text=help_text,
                initial=named,
                required=False,
                widget=forms.CheckboxSelectMultiple,
            )

    def save(self) -> None:
        for duty in DUTIES[type(self.row)]:
            staff.name(duty, self.row, self.cleaned_data[duty], by=self.by)


def properties(row: Connector | Agent) -> list[tuple[str, str]]:
    return [
        (str(label), listed(staff.named(duty, row).order_by("username")))
        for duty, (label, _help_text) in DUTIES[type(row)].items()
    ]


def edit(admin: BaseAdmin, request: HttpRequest, row: Connector | Agent) -> HttpResponse:
    form = PeopleForm(request, row)
    if form.attempt(form.save):
        return admin.done(request, str(_("Saved.")), row)
    return admin.ask(request, form, _("People of %s") % row, row)
