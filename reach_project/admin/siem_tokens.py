"""The tokens with which a SIEM reads the audit feed."""

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy

from audit import services
from audit.models import Event, FeedToken
from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import Detail, column, url, when
from reach_project.admin.forms import Form
from registry.services import require_new
from registry.staff import Actor


class TokenForm(Form):
    name = forms.CharField(label=gettext_lazy("Name of the system that will read the feed"), max_length=100)

    def save(self, by: Actor) -> str:
        require_new(FeedToken, self.cleaned_data["name"])
        return services.issue_token(self.cleaned_data["name"], by=by)


def _revoke(tokens: QuerySet[FeedToken], *, by: Actor) -> int:
    for token in tokens:
        services.revoke_token(token, by=by)
    return len(tokens)


@admin.register(FeedToken)
class FeedTokenAdmin(BaseAdmin):
    list_display = ["name", column(gettext_lazy("created"), "created_at", when), "last_used"]
    actions = ["delete_selected"]

    @admin.display(description=gettext_lazy("last used"), ordering="last_used_at")
    def last_used(self, token: FeedToken) -> str:
        return when(token.last_used_at) or _("Never")

    def detail(self, request: HttpRequest, row: FeedToken) -> Detail:
        properties = [
            (_("created").capitalize(), when(row.created_at)),
            (_("last used").capitalize(), self.last_used(row)),
        ]
        return Detail(row.name, buttons=self.buttons(request, row, "danger", delete=_("Delete")), properties=properties)

    @route("view")
    def history_page(self, request: HttpRequest, token: FeedToken) -> HttpResponse:
        return redirect(url(Event, type="siem_token.issued"))

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        """The token is in the answer to this POST and nowhere else."""
        form = TokenForm(posted(request))
        if form.attempt(lambda: form.save(person(request))):
            feed = f"{settings.REACH_PUBLIC_URL}/audit/feed"
            return self.render(request, "audit/token", _("New SIEM token"), feed=feed, token=form.result)
        return self.ask(request, form, _("New SIEM token"), submit=_("Issue token"))

    @route("delete")
    def delete_page(self, request: HttpRequest, token: FeedToken) -> HttpResponse:
        return self.remove(request, token, _("It can no longer read the feed."), services.revoke_token, what_if=False)

    @admin.action(description=gettext_lazy("Delete"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, tokens: QuerySet[FeedToken]) -> HttpResponse:
        done = ngettext_lazy("Deleted %d token.", "Deleted %d tokens.")
        return self.act_on_selected(request, tokens, _revoke, effect=_("They can no longer read the feed."), done=done)
