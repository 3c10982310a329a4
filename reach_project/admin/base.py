"""The base of a model's pages: Unfold's list and our own routes. Django's views that save and delete have no URL."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Max, Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext as _
from unfold.admin import ModelAdmin
from unfold.contrib.filters.admin import DropdownFilter

from audit.models import Event
from reach_project.admin import submissions
from reach_project.admin.display import Button, Notice, Sheet, url
from reach_project.admin.fields import label_of
from reach_project.admin.forms import TOKEN, Form
from registry import visibility
from registry.services import lock_policy

V = TypeVar("V", bound=Callable[..., HttpResponse])

EXTRAS: list[Callable[[HttpRequest, Form], dict[str, Any]]] = []
"""Packages above add functions here. Each may add to the context of a form's page."""


@dataclass(frozen=True)
class Route:
    needs: str
    row: bool
    post: bool
    owners: bool
    slow: bool
    restores: bool


def route(
    needs: str,
    *,
    row: bool = True,
    post: bool = False,
    owners: bool = False,
    slow: bool = False,
    restores: bool = False,
) -> Callable[[V], V]:
    """Serve a method `NAME_page` at `<id>/NAME/`, with the row, or at `NAME/` with `row=False`.

    `needs` is a verb of the model's permissions. With `owners`, owning the row will do instead. With `post`, it
    is a button that acts at once. Any other POST goes through `submissions.handle`. A `slow` view calls that itself,
    after it has asked a system: one that is down must not hold the policy lock. A button that `restores` access
    does nothing if the row's `stamp` has changed since its page was opened.
    """

    def mark(view: V) -> V:
        view.__dict__["route"] = Route(needs, row, post, owners, slow, restores)
        return view

    return mark


def person(request: HttpRequest) -> User:
    return cast(User, request.user)


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def lists(request: HttpRequest, *models: type[Model], **query: object) -> list[Button]:
    """A link to each of these lists that the person may open, filtered."""
    return [
        Button(str(model._meta.verbose_name_plural).capitalize(), url(model, "", **query))
        for model in models
        if visibility.may_list(request.user, model)
    ]


class Pages(ModelAdmin):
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

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # This takes away Django's own bulk delete.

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

    def routes(self) -> dict[str, Route]:
        members = {name: member for cls in reversed(type(self).__mro__) for name, member in vars(cls).items()}
        return {
            name.removesuffix("_page"): view.route
            for name, view in members.items()
            if name.endswith("_page") and hasattr(view, "route")
        }

    def get_urls(self) -> list[URLPattern]:
        prefix, staff_only = f"{self.opts.app_label}_{self.opts.model_name}", self.admin_site.admin_view
        urls = [path("", staff_only(self.changelist_view), name=f"{prefix}_changelist")]
        for name, each in self.routes().items():
            pattern = f"<object_id>/{name}/" if each.row else f"{name}/"
            urls.append(path(pattern, staff_only(self._guarded(name, each)), name=f"{prefix}_{name}"))
        return urls

    def _guarded(self, name: str, rule: Route) -> Callable[..., HttpResponse]:
        def view(request: HttpRequest, object_id: str = "") -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            if rule.restores:
                with transaction.atomic():
                    lock_policy()
                    return serve(request, object_id)
            try:
                if rule.post or rule.slow:
                    return serve(request, object_id)
                return submissions.handle(request, partial(serve, request, object_id), edits=rule.row)
            except Http404:
                if TOKEN not in request.POST:
                    raise
                return self._gone(request)

        def serve(request: HttpRequest, object_id: str) -> HttpResponse:
            rows = [self.get_object(request, object_id)] if rule.row else []
            if None in rows:
                raise Http404
            if not self._allows(request, rule, *rows):
                raise PermissionDenied
            if rule.post and request.method != "POST":
                return HttpResponseNotAllowed(["POST"])
            if rule.restores and "shown" in request.GET and request.GET["shown"] != self.stamp(*rows):
                messages.warning(request, _("This was changed since you opened the page, so nothing was done."))
                return redirect(url(*rows))
            response: HttpResponse = getattr(self, f"{name}_page")(request, *rows)
            return response

        return view

    def _gone(self, request: HttpRequest) -> HttpResponse:
        """Answers a form whose row no longer exists, with what was typed."""
        sheet = Sheet(_("Nothing was saved."))
        sheet.notices = [Notice(_("This was deleted or revoked since you opened the form."), tone="bad")]
        sheet.facts = [
            (label_of(*name.removeprefix("set-").split(".")), "\n".join(values))
            for name, values in request.POST.lists()
            if name not in (TOKEN, "csrfmiddlewaretoken", "destination") and "secret" not in name
        ]
        response = self.show(request, sheet, None)
        response.status_code = 404
        return response

    def stamp(self, row: Any) -> str:
        """Changes with each edit or stop of an agent or a connector."""
        kind = self.opts.model_name
        types = [f"{kind}.{verb}" for verb in ("changed", "suspended", "disabled")]
        return str(Event.objects.filter(type__in=types, **{kind: row.name}).aggregate(last=Max("pk"))["last"])

    def _allows(self, request: HttpRequest, rule: Route, row: Any = None) -> bool:
        return self.may(request, rule.needs) or (rule.owners and visibility.owns(request.user, row))

    def buttons(self, request: HttpRequest, row: Model, style: Any = "", **labels: str) -> list[Button]:
        """A button for each of these routes that the person may use."""
        routes, found = self.routes(), []
        for name, label in labels.items():
            if self._allows(request, routes[name], row):
                query = {"shown": self.stamp(row)} if routes[name].restores else {}
                found.append(Button(label, url(row, name, **query), routes[name].post, style))
        return found

    def render(self, request: HttpRequest, template: str, title: str, row: Any = None, **more: Any) -> HttpResponse:
        context = {"opts": self.opts, "title": title, "original": row, "back": url(row or self.model), **more}
        return TemplateResponse(
            request, f"admin/reach/{template}.html", self.admin_site.each_context(request) | context
        )

    def show(self, request: HttpRequest, sheet: Sheet, row: Model | None) -> HttpResponse:
        return self.render(request, "sheet", sheet.title, row, sheet=sheet)

    def ask(self, request: HttpRequest, form: Form, title: str, row: Any = None, **more: Any) -> HttpResponse:
        for extra in EXTRAS:
            more = extra(request, form) | more
        form.add_token()
        return self.render(request, "form", title, row, form=form, **{"submit": _("Save"), **more})

    def done(self, request: HttpRequest, message: str, target: Model | type[Model]) -> HttpResponse:
        messages.success(request, message)
        return redirect(url(target))

    def remove(self, request: HttpRequest, row: Model, effect: str, service: Callable[..., object]) -> HttpResponse:
        """Say what deleting does, and on a POST do it."""
        form, name = Form(posted(request)), str(row)
        if form.attempt(lambda: service(copy(row), by=request.user)):  # Deleting clears a row's id, even in a what-if.
            return self.done(request, _("Deleted %s.") % name, self.model)
        return self.ask(request, form, _("Delete %s?") % name, row, intro=effect, submit=_("Delete"), style="danger")


class SheetPages(Pages):
    """Each row has a page."""

    def sheet(self, request: HttpRequest, row: Any) -> Sheet:
        raise NotImplementedError

    @route("view", owners=True)
    def change_page(self, request: HttpRequest, row: Model) -> HttpResponse:
        """It changes nothing: this is the name under which Django links to a row."""
        return self.show(request, self.sheet(request, row), row)


class Choice(DropdownFilter):
    """A list filter that matches one column. A value that it does not offer matches nothing."""

    column = ""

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
