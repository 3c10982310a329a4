"""The base of every model's admin: Unfold's list, and our own routes. Django's views that save and delete have no URL.

Every route checks the person's rights here, and a form's POST passes the checks for stale forms and double submits.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from inspect import getmembers
from typing import Any, TypeVar, cast

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import label_for_field, lookup_field
from django.contrib.auth.models import User
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Max, Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from unfold.admin import ModelAdmin
from unfold.contrib.filters.admin import DropdownFilter

from audit.models import Event
from reach_project.admin import submissions
from reach_project.admin.display import Button, Detail, Notice, Table, url
from reach_project.admin.fields import label_of
from reach_project.admin.forms import TOKEN, Form
from reach_project.admin.what_if import what_if_context
from registry import visibility
from registry.adapters.base import BadConfig
from registry.services import lock_policy

V = TypeVar("V", bound=Callable[..., HttpResponse])

MOST_SELECTED = 10_000  # A confirmation names each row in a field, and a request may have only so many.
MOST_SHOWN = 100

admin.site.disable_action("delete_selected")  # Django's own bulk delete calls no service, and leaves no event.


@dataclass(frozen=True)
class route:
    """Serve a method `NAME_page` at `<id>/NAME/`, with the row, or at `NAME/` with `row=False`."""

    needs: str  # A verb of the model's permissions.
    row: bool = True
    path: str = ""  # Replaces the usual URL pattern.
    owners: bool = False  # Owning the row will do instead of the permission.
    post: bool = False  # A button that acts at once, with no form. A service's refusal becomes a message.
    # Whether a form's POST goes through `submissions.handle`, and so holds the policy lock. A view that asks a system
    # must not hold it meanwhile, since the system may be down.
    locks: bool = True
    restores: bool = False  # A button that gives access back. It acts only with the row's current stamp in its URL.

    def __call__(self, view: V) -> V:
        view.__dict__["route"] = self
        return view


def person(request: HttpRequest) -> User:
    return cast(User, request.user)


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def is_confirmed(request: HttpRequest) -> bool:
    """Whether this POST comes from the page that `BaseAdmin.confirm` made."""
    return "confirmed" in request.POST


def lists(request: HttpRequest, *models: type[Model], **query: object) -> list[Button]:
    """A link to each of these lists that the person may open, filtered."""
    return [
        Button(str(model._meta.verbose_name_plural).capitalize(), url(model, "", **query))
        for model in models
        if visibility.may_list(request.user, model)
    ]


def address(request: HttpRequest, model: type[Model], pk: object) -> str:
    """The URL of a row's page. Empty if it has none, or the person may not open it."""
    pages = cast(BaseAdmin, admin.site.get_model_admin(model))
    if not pages.has_view_permission(request):
        return ""
    if pages.get_object(request, str(pk)) or pages.last_event(request, str(pk)):
        return url(model(pk=pk))
    return ""


class BaseAdmin(ModelAdmin):
    detail_pages = True  # False where rows have no page of their own.
    list_per_page = 50
    list_filter_submit = True
    show_facets = admin.ShowFacets.NEVER

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return visibility.visible(request.user, self.model)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return visibility.may_list(request.user, self.model)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return hasattr(self, "add_page") and self.may(request, "add")

    def may(self, request: HttpRequest, verb: str) -> bool:
        return visibility.may(request.user, verb, self.model)

    def lookup_allowed(self, lookup: str, value: Any, request: HttpRequest | None = None) -> bool:
        """Only our filters. Django would filter by any column, a hash included."""
        return any(lookup == getattr(each, "parameter_name", None) for each in self.list_filter)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if any("\x00" in value for _key, values in request.GET.lists() for value in values):
            raise BadRequest("A filter cannot hold a NUL character.")
        try:
            for pk in request.POST.getlist("_selected_action"):
                self.opts.pk.to_python(pk)
        except ValidationError:
            raise BadRequest("The selection is not a list of ids.") from None
        view = partial(super().changelist_view, request, {"title": str(self.opts.verbose_name_plural).capitalize()})
        if not self.has_view_permission(request):
            raise PermissionDenied
        return submissions.handle(request, view, edits=False)

    def detail(self, request: HttpRequest, row: Any) -> Detail:
        raise NotImplementedError

    def last_event(self, request: HttpRequest, object_id: str) -> Event | None:
        """For an id that has no row, the event from which `logged_detail` can still make its page."""
        return None

    def logged_detail(self, request: HttpRequest, event: Event) -> Detail:
        raise NotImplementedError

    @route("view")
    def change_page(self, request: HttpRequest, row: Any) -> HttpResponse:
        """The row's detail page. It changes nothing, but Django links to a row under this name."""
        return self.show(request, self.detail(request, row), row)

    def routes(self) -> dict[str, route]:
        members = dict(getmembers(type(self)))
        if not self.detail_pages:
            del members["change_page"]
        return {name.removesuffix("_page"): view.route for name, view in members.items() if hasattr(view, "route")}

    def get_urls(self) -> list[URLPattern]:
        """A routed `changelist_page` replaces the stock list."""
        views: dict[str, tuple[str, Callable[..., HttpResponse]]] = {"changelist": ("", self.changelist_view)}
        for name, rule in self.routes().items():
            if name == "changelist":
                pattern = ""
            elif rule.row:
                pattern = f"<object_id>/{name}/"
            else:
                pattern = f"{name}/"
            views[name] = rule.path or pattern, partial(self._dispatch, name, rule)
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        return [
            path(pattern, self.admin_site.admin_view(view), name=f"{prefix}_{name}")
            for name, (pattern, view) in views.items()
        ]

    def _dispatch(self, name: str, rule: route, request: HttpRequest, object_id: str = "") -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        serve = partial(self._serve, name, rule, request, object_id)
        if rule.restores and rule.locks:
            with transaction.atomic():
                lock_policy()
                return serve()
        try:
            if rule.post or not rule.locks:
                return serve()
            return submissions.handle(request, serve, edits=rule.row)
        except Http404:
            if TOKEN not in request.POST:
                raise
            return self._gone(request)

    def _serve(self, name: str, rule: route, request: HttpRequest, object_id: str) -> HttpResponse:
        rows = [self.get_object(request, object_id)] if rule.row else []
        if None in rows:
            if name == "change" and (event := self.last_event(request, object_id)):
                return self.show(request, self.logged_detail(request, event))
            raise Http404
        if not self._allows(request, rule, *rows):
            raise PermissionDenied
        if rule.post and request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        if rule.restores and request.GET.get("shown") != self.stamp(*rows):
            messages.warning(request, _("This was changed since you opened the page, so nothing was done."))
            return redirect(url(*rows))
        try:
            return cast(HttpResponse, getattr(self, f"{name}_page")(request, *rows))
        except BadConfig as refusal:
            if not rule.post:
                raise
            messages.error(request, str(refusal))
            return redirect(url(rows[0] if rows else self.model))

    def _gone(self, request: HttpRequest) -> HttpResponse:
        """Answers a form whose row no longer exists, with what was typed."""
        detail = Detail(_("Nothing was saved."))
        detail.notices = [Notice(_("This was deleted or revoked since you opened the form."), tone="bad")]
        detail.properties = [
            (label_of(*name.removeprefix("set-").split(".")), "\n".join(values))
            for name, values in request.POST.lists()
            if name not in (TOKEN, "csrfmiddlewaretoken") and "secret" not in name
        ]
        response = self.show(request, detail, None)
        response.status_code = 404
        return response

    def stamp(self, row: Any) -> str:
        """Changes with each edit or stop of an agent or a connector."""
        kind = self.opts.model_name
        types = [f"{kind}.{verb}" for verb in ("changed", "suspended", "disabled")]
        return str(Event.objects.filter(type__in=types, **{kind: row.name}).aggregate(last=Max("pk"))["last"])

    def _allows(self, request: HttpRequest, rule: route, row: Any = None) -> bool:
        if rule.needs == "view":
            return self.has_view_permission(request)  # `get_queryset` has only the rows that the person may see.
        return self.may(request, rule.needs) or (rule.owners and visibility.owns(request.user, row))

    def buttons(self, request: HttpRequest, row: Model, style: Any = "", **labels: str) -> list[Button]:
        """A button for each of these routes that the person may use."""
        routes, found = self.routes(), []
        for name, label in labels.items():
            if self._allows(request, routes[name], row):
                query = {"shown": self.stamp(row)} if routes[name].restores else {}
                found.append(Button(label, url(row, name, **query), routes[name].post, style))
        return found

    def button(self, request: HttpRequest, row: Model, style: Any = "", **label: str) -> Button | None:
        return next(iter(self.buttons(request, row, style, **label)), None)

    def render(self, request: HttpRequest, template: str, title: str, row: Any = None, **more: Any) -> HttpResponse:
        """`template` is a name under admin/reach/, or with a slash a path under admin/."""
        if "/" not in template:
            template = f"reach/{template}"
        context = {"opts": self.opts, "title": title, "original": row, "back": url(row or self.model), **more}
        return TemplateResponse(request, f"admin/{template}.html", self.admin_site.each_context(request) | context)

    def show(self, request: HttpRequest, detail: Detail, row: Model | None = None) -> HttpResponse:
        return self.render(request, "detail", detail.title, row, detail=detail)

    def ask(
        self, request: HttpRequest, form: Form, title: str, row: Any = None, *, what_if: bool = False, **more: Any
    ) -> HttpResponse:
        if what_if:
            more |= what_if_context(request, form)
        form.add_token()
        return self.render(request, "form", title, row, form=form, **{"submit": _("Save"), **more})

    def done(self, request: HttpRequest, message: str, target: Model | type[Model]) -> HttpResponse:
        messages.success(request, message)
        return redirect(url(target))

    def remove(
        self, request: HttpRequest, row: Model, effect: str, service: Callable[..., object], *, what_if: bool = True
    ) -> HttpResponse:
        """Say what deleting does, and on a POST do it."""
        form, name = Form(posted(request)), str(row)
        if form.attempt(lambda: service(copy(row), by=request.user)):  # Deleting clears a row's id, even in a what-if.
            return self.done(request, _("Deleted %s.") % name, self.model)
        title = _("Delete %s?") % name
        return self.ask(request, form, title, row, intro=effect, submit=_("Delete"), style="danger", what_if=what_if)

    def confirm(
        self, request: HttpRequest, form: Form, verb: str, rows: Table, carried: Mapping[str, list[Any]], **more: Any
    ) -> HttpResponse:
        """The page before a bulk action. It posts `carried` back, which names the rows, so no other row is acted on."""
        for name, values in {**carried, "confirmed": [1]}.items():
            form.fields[name] = forms.Field(initial=values, widget=forms.MultipleHiddenInput)
        more |= {"tables": [rows], "submit": verb, "style": "danger", "back": request.get_full_path()}
        return self.ask(request, form, _("%s: are you sure?") % verb, **more)

    def act_on_selected(
        self,
        request: HttpRequest,
        rows: QuerySet[Any],
        service: Callable[..., int],
        *,
        effect: str,
        done: Any,
        what_if: bool = False,
    ) -> HttpResponse:
        """The body of a list's action: show the rows and the `effect`, and once that is confirmed call the service.

        The service returns how many rows it changed, which fills in `done`.
        """
        form = Form(request.POST if is_confirmed(request) else None)
        if form.attempt(lambda: service(rows, by=person(request))):
            messages.success(request, done % form.result)
            return redirect(request.get_full_path())
        ids = list(rows.values_list("pk", flat=True)[: MOST_SELECTED + 1])
        if not 0 < len(ids) <= MOST_SELECTED:
            messages.error(request, _("Select from 1 to %s rows that are still in the list.") % f"{MOST_SELECTED:,}")
            return redirect(request.get_full_path())
        action = request.POST["action"]
        verb = str(dict(self.get_action_choices(request))[action])
        carried: dict[str, list[Any]] = {"action": [action], "index": [0], "_selected_action": ids}
        return self.confirm(request, form, verb, self._selected(rows, len(ids)), carried, intro=effect, what_if=what_if)

    def _selected(self, rows: QuerySet[Any], count: int) -> Table:
        """The first of these rows, in the list's own columns."""
        title = _("Selected: %s") % f"{count:,}"
        if count > MOST_SHOWN:
            title = _("Selected: %(all)s. These are the first %(most)d.") % {"all": f"{count:,}", "most": MOST_SHOWN}
        columns = [capfirst(str(label_for_field(name, self.model, self))) for name in self.list_display]
        cells = [[lookup_field(name, row, self)[2] for name in self.list_display] for row in rows[:MOST_SHOWN]]
        return Table(title, columns, cells)


class Choice(DropdownFilter):
    """A list filter that matches one column. A value that it does not offer matches nothing."""

    column = ""
    options: Sequence[tuple[str, Any]] = ()

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(self.options)

    def has_output(self) -> bool:
        return True  # Django ignores a filter that has no output.

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (value := self.value()):
            return queryset
        offered = value in {str(key) for key, _label in self.lookup_choices}
        return self.narrow(queryset, value) if offered else queryset.none()

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return queryset.filter(**{self.column or str(self.parameter_name): value})


def by_name(model: type[Model], column: str, key: str = "name") -> type[Choice]:
    """A list filter that offers the rows of `model` which the person may see."""

    class ByName(Choice):
        title, parameter_name = model._meta.verbose_name, model._meta.model_name

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[Any]:
            return list(visibility.visible(request.user, model).values_list(key, "name"))

    ByName.column = column
    return ByName
