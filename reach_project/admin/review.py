"""What deserves a second look, narrowing a role, and the review of every grant."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from audit import events
from permissions.insight import history, reviews, usage
from permissions.insight.models import Choice, Review, ReviewLine
from permissions.models import Grant, Role, Session
from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, anchor, badge, link, paged, url, when
from reach_project.admin.downloads import spreadsheet
from reach_project.admin.explain import described
from reach_project.admin.forms import Form
from registry import visibility
from registry.adapters.base import BadConfig
from registry.wording import few

ROWS = 50
LONG_LIVED = timedelta(hours=2, seconds=1)  # An ordinary session reads the clock twice.
COLUMNS = (
    *("grant_id", "role", "agents", "tools", "patterns", "rules", "granted_by", "granted_at", "used", "last_used_at"),
    *("choice", "chosen_by", "chosen_at", "outcome"),
)

Finding = tuple[str, Any, list[str], Callable[[Any], list[Any]]]  # Its name, its items, and their columns and cells.


def _findings(request: HttpRequest) -> dict[str, Finding]:
    now, uses, by_role = timezone.now(), usage.of(Grant.objects.all()), defaultdict(list)
    for use in uses:
        by_role[use.grant.role].append(use)
    sizes = [
        (role, len({tool for use in its for tool in use.tools}), len({tool for use in its for tool in use.used}))
        for role, its in by_role.items()
        if any(use.unused for use in its)
    ]
    may_narrow = visibility.may(request.user, "change", Role)
    tokens = Session.objects.filter(ended_at=None, claims=None, expires_at__gt=now).filter(
        expires_at__gt=F("created_at") + LONG_LIVED
    )

    def narrow(role: Role) -> str:
        return anchor(url(role, "narrow"), _("Narrow…")) if may_narrow else ""

    def signed(grant: Grant) -> str:
        if not grant.signed_until:
            return badge(_("not signed"))
        return when(grant.signed_until) if grant.signed_until > now else badge(_("ended"))

    return {
        "roles": (
            _("Roles with unused tools"),
            sorted(sizes, key=lambda each: each[2] - each[1]),
            [_("Role"), _("Tools granted"), _("Used in 30 days"), ""],
            lambda each: [link(each[0]), f"{each[1]:,}", f"{each[2]:,}", narrow(each[0])],
        ),
        "unused": (
            _("Grants unused for 30 days"),
            [use for use in uses if use.tools and not use.used],
            [_("Grant"), _("Role"), _("Tools"), _("Granted by"), _("Granted at")],
            lambda use: [
                *(link(use.grant), link(use.grant.role), few(use.tools, 2)),
                *(use.grant.granted_by, when(use.grant.granted_at)),
            ],
        ),
        "wildcards": (
            _("Wildcards"),
            [use for use in uses if use.grant.patterns],
            [_("Grant"), _("Role"), _("Patterns"), _("Tools"), _("Used in 30 days"), _("Signed until")],
            lambda use: [
                *(link(use.grant), link(use.grant.role), few(use.grant.patterns)),
                *(f"{len(use.tools):,}", f"{len(use.used):,}", signed(use.grant)),
            ],
        ),
        "exemptions": (
            _("Exemptions from approval"),
            list(Role.objects.filter(exempt_until__gt=now)),
            [_("Role"), _("Until")],
            lambda role: [link(role), when(role.exempt_until)],
        ),
        "tokens": (
            _("Long-lived tokens"),
            list(tokens.select_related("agent").order_by("-expires_at")),
            [_("Session"), _("Agent"), _("User"), _("Started at"), _("Expires at")],
            lambda each: [link(each), link(each.agent), each.user, when(each.created_at), when(each.expires_at)],
        ),
        "reviews": (
            _("Reviews"),
            list(Review.objects.all()),
            [_("Review"), _("Started by"), _("Started at"), _("Signed off by"), _("Signed off at")],
            lambda each: [
                *(link(each), each.started_by, when(each.started_at)),
                *(each.signed_by or badge(_("open"), "warn"), when(each.signed_at)),
            ],
        ),
    }


def _cells(line: ReviewLine, editable: bool) -> list[Any]:
    if editable:
        options = ((line.grant_id, each.value, "checked" * (line.choice == each), each.label) for each in Choice)
        choice: str = format_html_join(
            "", '<label><input type="radio" name="grant-{}" value="{}" {}>{}</label>', options
        )
        choice += format_html('<input type="hidden" name="shown-{}" value="{}">', line.grant_id, line.choice)
    else:
        tone: Any = {Choice.KEEP.value: "good", Choice.REVOKE.value: "bad"}.get(line.choice, "")
        choice = badge(line.outcome or line.get_choice_display() or _("undecided"), tone)
    used = _("%(used)s of %(all)s") % {"used": f"{line.used:,}", "all": f"{len(line.tools):,}"}
    return [
        f"{line} {line.role}" if line.outcome else anchor(url(Grant(pk=line.grant_id)), f"{line} {line.role}"),
        few(line.agents),
        few(line.patterns or line.tools, 3 if len(line.tools) < 4 else 1),
        described(line.rules),
        f"{used}\n{timezone.localtime(line.last_used_at):%b %d}" if line.last_used_at else badge(_("unused"), "warn"),
        choice,
        line.chosen_by,
    ]


@admin.register(Review)
class ReviewAdmin(BaseAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # Starting one is a POST.

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        findings = _findings(request)
        shown = request.GET["show"] if request.GET.get("show") in findings else "roles"
        name, items, columns, cells = findings[shown]
        items, pagers = paged(request, items, ROWS, _("Rows"))
        notices = [Notice(history.archive_note(edge))] if (edge := usage.gap()) else []
        notices += [
            Notice(_("%s is not signed off yet.") % each, Button(_("Open it"), url(each)), "")
            for each in findings["reviews"][1]
            if not each.signed_at
        ]
        start = Button(_("Start a review of every grant"), url(Review, "start"), True, "primary")
        return self.render(
            request,
            "findings",
            _("Review"),
            buttons=[start] if self.may(request, "add") else [],
            notices=notices,
            shown=shown,
            tabs=[(key, label, f"{len(found):,}") for key, (label, found, *_rest) in findings.items()],
            tables=[Table(name, columns, list(map(cells, items)), _("There are none."), pagers=pagers)],
        )

    @route("add", row=False, post=True)
    def start_page(self, request: HttpRequest) -> HttpResponse:
        try:
            return redirect(url(reviews.start(by=person(request))))
        except BadConfig as exc:
            messages.error(request, str(exc))
            return redirect(url(Review))

    @route("view")
    def change_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        editable = not review.signed_at and self.may(request, "change")
        detail = Detail(
            str(review), badges=[badge(_("signed off"), "good") if review.signed_at else badge(_("open"), "warn")]
        )
        if review.signed_at:
            detail.buttons = self.buttons(request, review, "primary", export=_("Export CSV"))
        else:
            detail.buttons = self.buttons(request, review, discard=_("Discard"))
            detail.buttons += self.buttons(request, review, sign=_("Sign off…"))
        if review.archived_until:
            detail.notices.append(Notice(history.archive_note(review.archived_until)))
        detail.properties = [
            (_("Started"), f"{review.started_by}, {when(review.started_at)}"),
            (_("Signed off"), review.signed_at and f"{review.signed_by}, {when(review.signed_at)}"),
            (_("Choices"), self._tally(review)),
        ]
        lines, pagers = paged(request, review.lines.all(), ROWS, _("Grants"))
        columns = [_("Grant"), _("Agents"), _("Tools"), _("Limits"), _("Tools used"), _("Choice"), _("By")]
        rows = [_cells(line, editable) for line in lines]
        detail.tables = [Table(_("Grants, and their use in the 30 days before it began"), columns, rows, pagers=pagers)]
        return self.render(
            request, "review", detail.title, review, detail=detail, action=url(review, "choose") * editable
        )

    def _tally(self, review: Review) -> str:
        counts = review.lines.aggregate(**{key or "open": Count("pk", Q(choice=key)) for key in ("", *Choice.values)})
        return _("%(keep)s to keep, %(revoke)s to revoke, %(open)s undecided") % counts

    @route("change", post=True)
    def choose_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        ids = list(review.lines.values_list("grant_id", flat=True))
        choices = {pk: request.POST[f"grant-{pk}"] for pk in ids if request.POST.get(f"grant-{pk}") in Choice.values}
        shown = {pk: request.POST.get(f"shown-{pk}", "") for pk in choices}
        try:
            stale = reviews.choose(review, choices, shown, by=person(request))
        except BadConfig as exc:
            messages.error(request, str(exc))
            return redirect(url(review))
        for line in stale:
            text = _("%(grant)s was changed since you opened the page: %(by)s chose “%(now)s”, not “%(yours)s”.")
            values = {"grant": f"{line} {line.role}", "by": line.chosen_by, "now": line.get_choice_display()}
            messages.warning(request, text % (values | {"yours": Choice(choices[line.grant_id]).label}))
        if stale:
            messages.info(request, _("Those choices stand unless you choose again. Your other choices are saved."))
            return redirect(f"{url(review)}?page={ids.index(stale[0].grant_id) // ROWS + 1}")
        if not (waiting := review.lines.filter(choice="").first()):
            return redirect(url(review, "sign"))
        messages.success(request, _("Saved. Nothing is revoked until the review is signed off."))
        return redirect(f"{url(review)}?page={ids.index(waiting.grant_id) // ROWS + 1}")

    @route("change")
    def sign_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        form = Form(posted(request))
        form.fields["shown"] = forms.CharField(widget=forms.HiddenInput)
        if form.attempt(lambda: reviews.sign_off(review, form.cleaned_data["shown"], by=person(request))):
            return self.done(request, _("Signed off. What you revoked is gone from the next call."), review)
        form.carry("shown", reviews.choices_digest(review))
        going = review.lines.filter(choice=Choice.REVOKE)
        properties = [
            (_("Choices"), self._tally(review)),
            (_("To revoke"), "\n".join(f"{line} {line.role}: {few(line.patterns or line.tools, 2)}" for line in going)),
        ]
        intro = _("Signing off revokes the grants below. After that, nobody can change the review.")
        more = {"intro": intro, "properties": properties, "submit": _("Sign off")}
        return self.ask(request, form, _("Sign off %s?") % review, review, **more)

    @route("delete")
    def discard_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        return self.remove(request, review, _("Its choices are lost, and no grant changes."), reviews.discard)

    @route("view", post=True)
    def export_page(self, request: HttpRequest, review: Review) -> Any:
        if not review.signed_at:
            messages.error(request, _("Only a signed-off review can be exported."))
            return redirect(url(review))
        events.record("review.exported", actor=request.user, review=review.pk)
        signature = (review.pk, review.signed_by, review.signed_at)
        rows = (map(_plain, (*line, *signature)) for line in review.lines.values_list(*COLUMNS))
        names = [{"grant_id": "grant", "used": "tools_used"}.get(name, name) for name in COLUMNS]
        return spreadsheet(request, f"review-{review.pk}", [*names, "review", "signed_by", "signed_at"], rows)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return events.timestamp(value)
    return " ".join(value) if isinstance(value, list) else None if value == {} else value
