"""The page on which people are named for a connector or an agent."""

from django import forms
from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import listed
from reach_project.admin.forms import Form
from registry import staff
from registry.models import Agent, Connector

DUTIES = {
    "own_connector": (
        gettext_lazy("Owners"),
        gettext_lazy("They see it, its tools and its calls, and can disable it."),
    ),
    "approve_connector": (
        gettext_lazy("Approvers"),
        gettext_lazy("They alone decide its held calls. With nobody named, the group `approvers` does."),
    ),
    "own_agent": (
        gettext_lazy("Owners"),
        gettext_lazy("They see it, its sessions and its calls, and can stop it. They cannot approve its calls."),
    ),
}


class PeopleAdmin(BaseAdmin):
    duties: tuple[staff.Duty, ...] = ()

    def people(self, row: Connector | Agent) -> list[tuple[str, str]]:
        return [(str(DUTIES[duty][0]), listed(staff.named(duty, row).order_by("username"))) for duty in self.duties]

    @route("change")
    def people_page(self, request: HttpRequest, row: Connector | Agent) -> HttpResponse:
        form = Form(posted(request))
        for duty in self.duties:
            named = [each.pk for each in staff.named(duty, row)]
            form.fields[duty] = forms.ModelMultipleChoiceField(
                User.objects.filter(Q(is_active=True, is_staff=True) | Q(pk__in=named)).order_by("username"),
                label=DUTIES[duty][0],
                help_text=DUTIES[duty][1],
                initial=named,
                required=False,
                widget=forms.CheckboxSelectMultiple,
            )

        def save() -> None:
            for duty in self.duties:
                staff.name(duty, row, form.cleaned_data[duty], by=person(request))

        if form.attempt(save):
            return self.done(request, _("Saved."), row)
        return self.ask(request, form, _("People of %s") % row, row)
