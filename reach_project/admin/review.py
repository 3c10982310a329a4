"""Access that deserves a second look, and the review of every grant."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from audit import events
from permissions import sessions
from permissions.insight import history, reviews, usage
from permissions.insight.models import Choice, Review, ReviewLine
from permissions.models import Grant, Role, Session
from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, anchor, badge, link, paged, url, when
from reach_project.admin.downloads import spreadsheet
from reach_project.admin.explain import described
from reach_project.admin.forms import DigestForm
from registry import visibility
from registry.adapters.base import BadConfig
from registry.wording import few

ROWS = 50
FORM = "choices"  # The id of the form in review.html.
COLUMNS = (
    *("grant_id", "role", "agents", "tools", "patterns", "rules", "granted_by", "granted_at", "used", "last_used_at"),
    *("choice", "chosen_by", "chosen_at", "outcome"),
)


class Tab(NamedTuple):
    title: str
    items: list[Any]
    columns: list[str]
    cells: Callable[[Any], list[Any]]  # Makes an item's row.


def _tabs(request: HttpRequest) -> dict[str, Tab]:
    now, uses = timezone.now(), usage.of(Grant.objects.all())
    by_role = defaultdict(list)
    for use in uses:
        by_role[use.grant.role].append(use)
    sizes = [
        (role, len({tool for use in its for tool in use.tools}), len({tool for use in its for tool in use.used}))
        for role, its in by_role.items()
        if any(use.unused for use in its)
    ]
    may_narrow = visibility.may(request.user, "change", Role)
    # An ordinary session can be continued for days, but its token never has more than its lifetime left.
    tokens = Session.objects.filter(ended_at=None, claims=None, expires_at__gt=timezone.now() + sessions.LIFETIME)

    def narrow(role: Role) -> str:
        return anchor(url(role, "narrow"), _("Narrow…")) if may_narrow else ""

    def signed(grant: Grant) -> str:
        if not grant.signed_until:
            return badge(_("not signed"))
        return when(grant.signed_until) if grant.signed_until > now else badge(_("ended"))

    return {
        "roles": Tab(
            _("Roles with unused tools"),
            sorted(sizes, key=lambda each: each[2] - each[1]),
            [_("Role"), _("Tools granted"), _("Used in 30 days"), ""],
            lambda each: [link(each[0]), f"{each[1]:,}", f"{each[2]:,}", narrow(each[0])],
        ),
        "unused": Tab(
            _("Grants unused for 30 days"),
            [use for use in uses if use.tools and not use.used],
            [_("Grant"), _("Role"), _("Tools"), _("Granted by"), _("Granted at")],
            lambda use: [
                *(link(use.grant), link(use.grant.role), few(use.tools, 2)),
                *(use.grant.granted_by, when(use.grant.granted_at)),
            ],
        ),
        "wildcards": Tab(
            _("Wildcards"),
            [use for use in uses if use.grant.patterns],
            [_("Grant"), _("Role"), _("Patterns"), _("Tools"), _("Used in 30 days"), _("Signed until")],
            lambda use: [
                *(link(use.grant), link(use.grant.role), few(use.grant.patterns)),
                *(f"{len(use.tools):,}", f"{len(use.used):,}", signed(use.grant)),
            ],
        ),
        "exemptions": Tab(
            _("Exemptions from approval"),
            list(Role.objects.filter(exempt_until__gt=now)),
            [_("Role"), _("Until")],
            lambda role: [link(role), when(role.exempt_until)],
        ),
        "tokens": Tab(
            _("Long-lived tokens"),
            list(tokens.select_related("agent").order_by("-expires_at")),
            [_("Session"), _("Agent"), _("User"), _("Started at"), _("Expires at")],
            lambda each: [link(each), link(each.agent), each.user, when(each.created_at), when(each.expires_at)],
        ),
        "reviews": Tab(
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
    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        tabs = _tabs(request)
        shown = request.GET["show"] if request.GET.get("show") in tabs else "roles"
        tab = tabs[shown]
        items, pagers = paged(request, tab.items, ROWS, _("Rows"))
        notices = [Notice(history.archive_note(edge))] if (edge := usage.gap()) else []
        notices += [
            Notice(_("%s is not signed off yet.") % each, Button(_("Open it"), url(each)), "")
            for each in tabs["reviews"].items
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
            tabs=[(key, each.title, f"{len(each.items):,}") for key, each in tabs.items()],
            tables=[Table(tab.title, tab.columns, list(map(tab.cells, items)), _("There are none."), pagers=pagers)],
        )

    @route("add", row=False, post=True)
    def start_page(self, request: HttpRequest) -> HttpResponse:
        return redirect(url(reviews.start(by=person(request))))

    @route("view")
    def change_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        editable = not review.signed_at and self.may(request, "change")
        detail = Detail(str(review))
        if review.signed_at:
            detail.badges = [badge(_("signed off"), "good")]
            detail.buttons = self.buttons(request, review, "primary", export=_("Export CSV"))
        else:
            detail.badges = [badge(_("open"), "warn")]
            detail.buttons = self.buttons(request, review, discard=_("Discard"))
        if editable:
            detail.buttons.append(Button(_("Sign off…"), url(review, "choose", sign=1), form=FORM))
        if review.archived_until:
            detail.notices.append(Notice(history.archive_note(review.archived_until)))
        detail.properties = [
            (_("Started"), f"{review.started_by}, {when(review.started_at)}"),
            (_("Signed off"), review.signed_at and f"{review.signed_by}, {when(review.signed_at)}"),
            (_("Choices"), self._tally(review)),
        ]
        lines, pagers = paged(request, review.lines.all(), ROWS, _("Grants"))
        if editable:
            for pager in pagers:
                pager.links = [Button(each.label, url(review, "choose") + each.url, form=FORM) for each in pager.links]
        columns = [_("Grant"), _("Agents"), _("Tools"), _("Limits"), _("Tools used"), _("Choice"), _("By")]
        rows = [_cells(line, editable) for line in lines]
        detail.tables = [Table(_("Grants, and their use in the 30 days before it began"), columns, rows, pagers=pagers)]
        action = url(review, "choose") if editable else ""
        return self.render(request, "review", detail.title, review, detail=detail, action=action)

    def _tally(self, review: Review) -> str:
        counts = review.lines.aggregate(**{key or "open": Count("pk", Q(choice=key)) for key in ("", *Choice.values)})
        return _("%(keep)s to keep, %(revoke)s to revoke, %(open)s undecided") % counts

    @route("change", post=True)
    def choose_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        ids = list(review.lines.values_list("grant_id", flat=True))
        choices = {pk: request.POST[f"grant-{pk}"] for pk in ids if request.POST.get(f"grant-{pk}") in Choice.values}
        shown = {pk: request.POST.get(f"shown-{pk}", "") for pk in choices}
        stale = reviews.choose(review, choices, shown, by=person(request))
        for line in stale:
            text = _("%(grant)s was changed since you opened the page: %(by)s chose “%(now)s”, not “%(yours)s”.")
            values = {"grant": f"{line} {line.role}", "by": line.chosen_by, "now": line.get_choice_display()}
            messages.warning(request, text % (values | {"yours": Choice(choices[line.grant_id]).label}))
        if stale:
            messages.info(request, _("Those choices stand unless you choose again. Your other choices are saved."))
            return redirect(f"{url(review)}?page={ids.index(stale[0].grant_id) // ROWS + 1}")
        if "page" in request.GET:
            return redirect(f"{url(review)}?{urlencode({'page': request.GET['page']})}")
        waiting = review.lines.filter(choice="").first()
        if waiting is None:
            return redirect(url(review, "sign"))
        messages.success(request, _("Saved. Nothing is revoked until the review is signed off."))
        if "sign" in request.GET:
            count = review.lines.filter(choice="").count()
            messages.warning(request, _("Grants still to keep or revoke: %s.") % f"{count:,}")
        return redirect(f"{url(review)}?page={ids.index(waiting.grant_id) // ROWS + 1}")

    @route("change")
    def sign_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        form = DigestForm(posted(request))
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
        return self.ask(request, form, _("Sign off %s?") % review, review, what_if=True, **more)

    @route("delete")
    def discard_page(self, request: HttpRequest, review: Review) -> HttpResponse:
        effect = _("Its choices are lost, and no grant changes.")
        return self.remove(request, review, effect, reviews.discard, what_if=False)

    @route("view", post=True)
    def export_page(self, request: HttpRequest, review: Review) -> Any:
        if not review.signed_at:
            raise BadConfig(_("Only a signed-off review can be exported."))
        events.record("review.exported", actor=request.user, review=review.pk)
        signature = (review.pk, review.signed_by, review.signed_at)
        rows = (map(_plain, (*line, *signature)) for line in review.lines.values_list(*COLUMNS))
        names = [{"grant_id": "grant", "used": "tools_used"}.get(name, name) for name in COLUMNS]
        return spreadsheet(request, f"review-{review.pk}", [*names, "review", "signed_by", "signed_at"], rows)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return events.timestamp(value)
    if isinstance(value, list):
        return " ".join(value)
    return None if value == {} else value
