"""The queue and the approver's page. Only a logged-in POST decides.

A decision takes no policy lock. The service locks the approval and compares the digest that the page showed, which
refuses a stale page and a second click.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from approvals import display, eligibility, services, subjects
from approvals.models import Approval, Signature, State
from approvals.services import ApprovalRefused
from gateway.domain.states import Status
from gateway.models import Call
from permissions.coverage import WILDCARD_KIND
from permissions.models import Grant
from reach_project.admin import logged_calls, stories
from reach_project.admin.base import BaseAdmin, address, is_confirmed, person, route
from reach_project.admin.display import Button, url
from reach_project.login import unsent
from registry import staff

FILTERS = {"tool": "title", "agent": "agent__name", "connector": "connector__name"}
KEY_VALUES = 4


def open_count(request: HttpRequest) -> int:
    """How many approvals wait for this person."""
    return eligibility.waiting_for(person(request)).count() if request.user.is_authenticated else 0


def _chosen(request: HttpRequest) -> dict[str, str]:
    typed = {name: request.GET.get(name, "").replace("\0", "") for name in FILTERS}
    return {name: value for name, value in typed.items() if value}


def _filtered(request: HttpRequest, approvals: QuerySet[Approval]) -> QuerySet[Approval]:
    return approvals.filter(**{FILTERS[name]: value for name, value in _chosen(request).items()})


def _filters(request: HttpRequest, approvals: QuerySet[Approval]) -> Iterator[tuple[str, str, list[str], str | None]]:
    """For each drop-down: its name, its label, its options and the chosen one."""
    labels = {"tool": _("All tools"), "agent": _("All agents"), "connector": _("All connectors")}
    for name, field in FILTERS.items():
        chosen = _chosen(request).get(name)
        options = {*approvals.values_list(field, flat=True).distinct(), chosen}
        yield name, labels[name], sorted(filter(None, options)), chosen


def _queue_url(request: HttpRequest) -> str:
    return url(Approval, **_chosen(request))


def _next_url(request: HttpRequest, after: Approval) -> str:
    """The one below it in the queue. Only from one that is dealt with does it lead back to those that were skipped."""
    waiting = _filtered(request, eligibility.waiting_for(person(request))).order_by("expires_at", "pk")
    below = Q(expires_at__gt=after.expires_at) | Q(expires_at=after.expires_at, pk__gt=after.pk)
    following = waiting.filter(below).first()
    if following is None and not waiting.filter(pk=after.pk).exists():
        following = waiting.first()
    return url(following, queue=1, **_chosen(request)) if following else ""


def _values(approvals: Sequence[Approval]) -> Iterator[tuple[Approval, subjects.Values]]:
    for kind, subject in subjects.SUBJECTS.items():
        yield from subject.values([approval for approval in approvals if approval.kind == kind])


def _ticked(form: QueryDict) -> dict[UUID, str]:
    """Each ticked approval, and the digest that the list showed for it."""
    try:
        return {UUID(tick[:36]): tick[37:] for tick in form.getlist("ticked")}
    except ValueError:
        return {}


def _decided_as_asked(user: User, shown: dict[UUID, str], decision: str | None) -> set[UUID]:
    """Which of these the person has decided in this way, with this request or with an earlier tap of the button."""
    own = Signature.objects.filter(approval__in=shown, staff=user).select_related("approval")
    found = set()
    for signature in own:
        approval = signature.approval
        if signature.approves:
            counts = approval.state == State.APPROVED or (approval.is_open and user in services.counted(approval))
            if decision == "approve" and counts and approval.digest == shown[approval.pk]:
                found.add(approval.pk)
        elif decision == "reject":
            found.add(approval.pk)
    return found


def _why_undecided(approval: Approval | None) -> str:
    """For an approval that was ticked, and that no longer waits for this person."""
    if approval is None or approval.is_open:
        return _("Left out, as they no longer wait for you: %d.")
    return {
        State.APPROVED: _("Already approved: %d."),
        State.REJECTED: _("Already rejected: %d."),
        State.WITHDRAWN: _("Already withdrawn: %d."),
    }.get(State(approval.state), _("Already expired: %d."))


def _progress(approval: Approval, user: User, signatures: list[Signature]) -> dict[str, Any]:
    """Whose signatures count so far, and what keeps this person or anyone else from adding one."""
    counted = services.counted(approval)
    obstacle = eligibility.obstacle(approval, user)
    accounts = staff.humans()[user.pk].accounts
    signed = any(signature.staff_id in accounts and signature.approves for signature in signatures)
    if signed and len(counted) < approval.quorum and not obstacle:
        obstacle = _("You have approved this. It waits for someone else.")
    return {"counted": counted, "obstacle": obstacle, "shortfall": eligibility.shortfall(approval)}


def _outcome(approval: Approval) -> dict[str, str]:
    """What came of an approved call. The log still knows once the call is no longer kept."""
    status = logged_calls.statuses([approval.pk]).get(approval.pk)
    if approval.state != State.APPROVED or status is None:
        return {}
    outcome = _("Status of the call: %s.") % Call(status=status).get_status_display()
    if status != Status.SUCCEEDED:
        outcome += " " + logged_calls.causes([approval.pk]).get(approval.pk, "")
    return {"outcome": outcome, "tone": status}


def _links(request: HttpRequest, approval: Approval) -> list[Button]:
    if approval.subject_id == str(approval.pk):  # A held call's approval has the call's id.
        return stories.links(request, approval.pk)
    if approval.kind == WILDCARD_KIND and (grant := address(request, Grant, approval.subject_id)):
        return [Button(_("Grant #%s") % approval.subject_id, grant)]
    return []


@admin.register(Approval)
class ApprovalAdmin(BaseAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return eligibility.visible_to(person(request)).select_related("agent", "connector")

    def has_view_permission(self, request: HttpRequest, obj: Approval | None = None) -> bool:
        return request.user.is_authenticated  # The queryset leaves each person only their part.

    def has_module_permission(self, request: HttpRequest) -> bool:
        if not request.user.is_authenticated:
            return False
        user = person(request)
        member = user.groups.filter(name__in=[staff.APPROVERS, staff.SECURITY, staff.AUDITORS]).exists()
        return member or staff.named_on("approve_connector", user).exists()

    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        user, now = person(request), timezone.now()
        closed = request.GET.get("show") == "closed"
        waits = Q(state=State.OPEN, expires_at__gt=now)
        if closed:
            listed = self.get_queryset(request).exclude(waits).order_by("-closed_at", "pk")
        else:
            listed = self.get_queryset(request).filter(waits).order_by("expires_at", "pk")
        page = Paginator(_filtered(request, listed), self.list_per_page).get_page(request.GET.get("page"))
        ids = [approval.pk for approval in page]
        mine = set(eligibility.decided_by(user).filter(pk__in=ids).values_list("pk", flat=True))
        tickable = set(eligibility.waiting_for(user).filter(pk__in=ids).values_list("pk", flat=True))
        signed = set(Signature.objects.filter(approval__in=ids).values_list("approval", flat=True))
        glances = {
            approval.pk: display.table(values.data, KEY_VALUES)
            for approval, values in _values([approval for approval in page if approval.pk in mine])
        }
        statuses = logged_calls.statuses([approval.pk for approval in page if approval.state == State.APPROVED])
        rows = [
            {
                "call": Call(status=statuses[approval.pk]) if approval.pk in statuses else None,
                "approval": approval,
                "mine": approval.pk in mine,
                "tickable": approval.pk in tickable,
                "glance": glances.get(approval.pk),
                "counted": len(services.counted(approval)) if approval.pk in signed and not closed else 0,
                "soon": approval.expires_at < now + timedelta(hours=1),
            }
            for approval in page
        ]
        context = {"page": page, "rows": rows, "closed": closed, "can_tick": bool(tickable)}
        context |= {"filters": list(_filters(request, listed.order_by())), "query": urlencode(_chosen(request))}
        return self.render(request, "approvals/queue", _("Approvals"), **context)

    @route("view", locks=False)
    def change_page(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        user = person(request)
        decision, digest = request.POST.get("decision"), request.POST.get("digest", "")
        typed = request.POST or unsent.take(request)
        context: dict[str, Any] = {"comment": typed.get("comment", ""), "chosen": typed.get("choice")}
        if request.method == "POST":
            try:
                if decision != "uncover":
                    return self._decided(request, self._decide(request, approval, digest))
                context["uncovered"] = [(name, str(value)) for name, value in services.uncover(approval, by=user)]
            except ApprovalRefused as refusal:
                approval.refresh_from_db()
                if _decided_as_asked(user, {approval.pk: digest}, decision):
                    messages.info(request, _("Your first decision was recorded. Sending it again changed nothing."))
                    return self._decided(request, approval)
                messages.error(request, str(refusal))

        subject = subjects.of(approval)
        decides = eligibility.decided_by(user).filter(pk=approval.pk).exists()
        signatures = list(approval.signatures.select_related("staff"))
        context |= {"approval": approval, "decides": decides, "signatures": signatures}
        context |= {"subject": subject, "next": _next_url(request, approval), "queue": _queue_url(request)}
        if approval.is_open:
            context |= _progress(approval, user, signatures)
        context |= subject.page(approval, decides=decides)
        context |= _outcome(approval) | {"links": _links(request, approval)}
        response = self.render(request, "approvals/approval", approval.title, **context)
        if context.get("busy"):
            response["Refresh"] = "2"
        return response

    def _decide(self, request: HttpRequest, approval: Approval, digest: str) -> Approval:
        user = person(request)
        comment = request.POST.get("comment", "").replace("\r\n", "\n").strip()
        match request.POST.get("decision"):
            case "approve":
                return services.approve(approval.pk, by=user, digest=digest, comment=comment, form=request.POST)
            case "reject":
                return services.reject(approval.pk, by=user, comment=comment)
        raise ApprovalRefused(_("Choose Approve or Reject."))

    def _decided(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        """Someone who works through the queue gets the next one. Someone who followed a link sees the outcome."""
        if "queue" not in request.GET:
            return redirect(url(approval))
        said = _("You rejected %s.") if approval.state == State.REJECTED else _("You approved %s.")
        link = format_html('{} <a href="{}"><u>{}</u></a>', said % approval, url(approval), _("See its outcome"))
        messages.success(request, link)
        return redirect(_next_url(request, approval) or _queue_url(request))

    @route("view", row=False, locks=False)
    def ticked_page(self, request: HttpRequest) -> HttpResponse:
        """Decides the ticked approvals one by one, after a step that shows all their values."""
        typed = request.POST or unsent.take(request)
        ticked, approving = _ticked(typed), typed.get("decision") == "approve"
        waiting = eligibility.waiting_for(person(request)).filter(pk__in=ticked)
        approvals = list(waiting.select_related("agent").order_by("expires_at", "pk"))
        if not 0 < len(ticked) <= self.list_per_page:
            messages.error(request, _("Tick from 1 to %d that still wait for you.") % self.list_per_page)
        elif approving and len({(approval.kind, approval.title) for approval in approvals}) > 1:
            messages.error(request, _("Only calls of one tool can be approved together. Filter by tool first."))
        elif approvals and not is_confirmed(request):
            if gone := len(ticked) - len(approvals):
                messages.warning(request, _("Left out, as they no longer wait for you: %d.") % gone)
            return self._confirmation(request, approvals, ticked, approving, typed.get("comment", ""))
        else:
            self._report(request, ticked, self._decide_each(request, approvals, ticked))
        return redirect(_queue_url(request))

    def _confirmation(
        self, request: HttpRequest, approvals: list[Approval], ticked: dict[UUID, str], approving: bool, comment: str
    ) -> HttpResponse:
        tables, about = {}, {}
        for approval, values in _values(approvals):
            about[approval.pk] = values.about
            table = display.table(values.data)
            if values.complete and table.fits:
                tables[approval.pk] = table
        included = [approval for approval in approvals if approval.pk in tables or not approving]
        rows = [
            (each, ticked[each.pk], tables.get(each.pk), subjects.of(each).brief, about.get(each.pk))
            for each in included
        ]
        apart = [approval for approval in approvals if approval not in included]
        context = {"rows": rows, "apart": apart, "approving": approving, "queue": _queue_url(request)}
        return self.render(request, "approvals/ticked", _("Approvals"), comment=comment, **context)

    def _decide_each(self, request: HttpRequest, approvals: list[Approval], ticked: dict[UUID, str]) -> dict[UUID, str]:
        """Returns why each that was refused was refused."""
        refusals = {}
        for approval in approvals:
            try:
                self._decide(request, approval, ticked[approval.pk])
            except ApprovalRefused as refusal:
                refusals[approval.pk] = str(refusal)
        return refusals

    def _report(self, request: HttpRequest, ticked: dict[UUID, str], refusals: dict[UUID, str]) -> None:
        """Reports their stored state, since after a double click this request may have decided only some of them."""
        decision = request.POST.get("decision")
        now = self.get_queryset(request).in_bulk(ticked)
        done = _decided_as_asked(person(request), ticked, decision) & now.keys()
        if done:
            said = _("You approved %d.") if decision == "approve" else _("You rejected %d.")
            messages.success(request, said % len(done))
        if waiting := sum(now[pk].is_open for pk in done):
            messages.info(request, _("Of those, still waiting for someone else: %d.") % waiting)
        refused, gone = Counter[str](), Counter[str]()
        for pk in ticked.keys() - done:
            if pk in refusals and pk in now and now[pk].is_open:
                refused[refusals[pk]] += 1
            else:
                gone[_why_undecided(now.get(pk))] += 1
        for why, count in gone.items():
            messages.warning(request, why % count)
        for why, count in refused.items():
            messages.error(request, _("%(count)d not decided: %(why)s") % {"count": count, "why": why})
