"""The MCP clients that people sign in with, and the addresses that those may use."""

from allauth.idp.oidc.models import Client as Registration
from django import forms
from django.contrib import admin
from django.db.models import Max
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import Event
from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import Detail, badge, code, column, listed, when
from reach_project.admin.forms import Form
from reach_project.signin import addresses, clients, connections
from reach_project.signin.models import AllowedAddress, Client
from registry.staff import Actor

LINES = forms.Textarea(attrs={"rows": 3})


class ClientForm(Form):
    key = forms.CharField(label=gettext_lazy("Client id"), max_length=100)
    name = forms.CharField(label=gettext_lazy("Name on the consent page"), max_length=100, required=False)
    redirect_uris = forms.CharField(
        label=gettext_lazy("Redirect addresses"),
        widget=LINES,
        required=False,
        help_text=gettext_lazy("One a line. A client that only sends the identity provider's assertions needs none."),
    )
    public = forms.BooleanField(label=gettext_lazy("It has no secret, as a desktop application"), required=False)

    def save(self, by: Actor) -> str:
        given = self.cleaned_data
        uris = given["redirect_uris"].split()
        return clients.register(given["key"], uris, name=given["name"], public=given["public"], by=by)


@admin.register(Client)
class ClientAdmin(BaseAdmin):
    list_display = ["name", "key", "kind", "state", column(gettext_lazy("created"), "created_at", when)]
    search_fields = ["name", "key"]

    @admin.display(description=gettext_lazy("state"), ordering="blocked")
    def state(self, client: Client) -> str:
        return badge(_("blocked"), "bad") if client.blocked else badge(_("active"), "good")

    def stamp(self, row: Client) -> str:
        return str(Event.objects.filter(type="client.blocked").aggregate(last=Max("pk"))["last"])

    def detail(self, request: HttpRequest, row: Client) -> Detail:
        detail = Detail(row.name, badges=[self.state(row)])
        registrations = Registration.objects.filter(data__key=row.key)
        uris = {addresses.without_port(uri) for each in registrations for uri in each.get_redirect_uris()}
        detail.properties = [
            (_("Client id"), code(row.key)),
            (_("kind").capitalize(), row.get_kind_display()),
            (_("Redirect addresses"), listed(map(code, sorted(uris)))),
            (_("Connections"), str(connections.live().filter(client=row).count())),
            (_("created").capitalize(), when(row.created_at)),
        ]
        if row.blocked:
            detail.buttons = self.buttons(request, row, unblock=_("Unblock"))
        else:
            detail.buttons = self.buttons(request, row, "danger", block=_("Block"))
        if row.kind == Client.Kind.REGISTERED:
            if not clients.is_public(registrations.get()):
                detail.buttons += self.buttons(request, row, secret=_("New secret"))
            detail.buttons += self.buttons(request, row, "danger", delete=_("Delete"))
        return detail

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = ClientForm(posted(request))
        if not form.attempt(lambda: form.save(person(request)), "client"):
            return self.ask(request, form, _("Register a client"))
        client = Client.objects.get(key=form.cleaned_data["key"])
        if form.result:
            return self._show_secret(request, client, form.result)
        return self.done(request, _("Registered %s.") % client, client)

    @route("change")
    def secret_page(self, request: HttpRequest, client: Client) -> HttpResponse:
        form = Form(posted(request))
        # Otherwise an old form would replace the secret that someone has just copied.
        hashes = list(Registration.objects.filter(pk=client.key).values_list("secret", flat=True))
        form.watch("secret", hashes, _("A secret was issued since this form was opened. To rotate it, start again."))
        if form.attempt(lambda: clients.issue_secret(client, by=person(request))):
            return self._show_secret(request, client, form.result)
        return self.ask(request, form, _("New secret"), client, intro=_("The present one stops working at once."))

    def _show_secret(self, request: HttpRequest, client: Client, secret: str) -> HttpResponse:
        """The secret is in the answer to this POST and nowhere else."""
        detail = Detail(client.name, summary=_("Copy the secret now: it is not shown again."))
        detail.properties = [(_("Client id"), code(client.key)), (_("Secret"), code(secret))]
        return self.show(request, detail, client)

    @route("change", post=True)
    def block_page(self, request: HttpRequest, client: Client) -> HttpResponse:
        clients.block(client, by=person(request))
        return self.done(request, _("Blocked %s, and ended its connections.") % client, client)

    @route("change", post=True, restores=True)
    def unblock_page(self, request: HttpRequest, client: Client) -> HttpResponse:
        clients.unblock(client, by=person(request))
        return self.done(request, _("People can sign in with %s again.") % client, client)

    @route("delete")
    def delete_page(self, request: HttpRequest, client: Client) -> HttpResponse:
        return self.remove(request, client, _("Its connections end."), clients.remove, what_if=False)


class AddressForm(Form):
    known = forms.MultipleChoiceField(
        label=gettext_lazy("Well-known clients"),
        choices=[(name, f"{name}: {', '.join(values)}") for name, values in addresses.WELL_KNOWN.items()],
        widget=forms.CheckboxSelectMultiple,
        required=False,
    )
    others = forms.CharField(
        label=gettext_lazy("Other addresses"),
        widget=LINES,
        required=False,
        help_text=gettext_lazy("One a line: a whole redirect address, or a host that serves metadata documents."),
    )

    @property
    def chosen(self) -> list[str]:
        return [*self.cleaned_data.get("known", ()), *self.cleaned_data.get("others", "").split()]

    def clean(self) -> None:
        if not self.chosen:
            raise forms.ValidationError(_("Choose a client, or type an address."))


@admin.register(AllowedAddress)
class AllowedAddressAdmin(BaseAdmin):
    list_display = ["value", "kind"]

    def detail(self, request: HttpRequest, row: AllowedAddress) -> Detail:
        buttons = self.buttons(request, row, "danger", delete=_("Delete"))
        return Detail(row.value, buttons=buttons, properties=[(_("kind").capitalize(), row.get_kind_display())])

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = AddressForm(posted(request))
        if form.attempt(lambda: addresses.allow(form.chosen, by=person(request))):
            return self.done(request, _("Allowed %s.") % ", ".join(form.chosen), AllowedAddress)
        intro = _("Programs on a person's own computer need no entry. Whoever runs one of these gets people's tokens.")
        return self.ask(request, form, _("Allow addresses"), intro=intro)

    @route("delete")
    def delete_page(self, request: HttpRequest, address: AllowedAddress) -> HttpResponse:
        def disallow(row: AllowedAddress, by: Actor) -> None:
            addresses.disallow([row.value], by=by)

        return self.remove(request, address, _("The connections made through it end."), disallow, what_if=False)
