"""The queue, the approver's page and the inbox. Only a logged-in POST decides."""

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
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from approvals import display, eligibility, services, subjects
from approvals.models import Approval, Notification, Signature, State
from approvals.services import ApprovalRefused
from reach_project.admin.approval_pages import PAGE, Pages, person_of
from registry import staff

FILTERS = {"tool": "title", "agent": "agent__name", "connector": "connector__name"}
KEY_VALUES = 4
QUEUE = "admin:approvals_approval_changelist"


def open_count(request: HttpRequest) -> int:
    """How many approvals wait for this person."""
    return eligibility.waiting_for(person_of(request)).count() if request.user.is_authenticated else 0


def unread_count(request: HttpRequest) -> int:
    return Notification.objects.filter(person_id=request.user.pk or 0, read=False).count()


def _chosen(request: HttpRequest) -> dict[str, str]:
    return {name: value for name in FILTERS if (value := request.GET.get(name, "").replace("\0", ""))}


def _filtered(request: HttpRequest, approvals: QuerySet[Approval]) -> QuerySet[Approval]:
    return approvals.filter(**{FILTERS[name]: value for name, value in _chosen(request).items()})


def _queue_url(request: HttpRequest) -> str:
    return f"{reverse(QUEUE)}?{urlencode(_chosen(request))}".rstrip("?")


def _page_url(approval: Approval) -> str:
    return reverse("admin:approvals_approval_change", args=[approval.pk])


def _next_url(request: HttpRequest, after: Approval) -> str:
    waiting = _filtered(request, eligibility.waiting_for(person_of(request))).exclude(pk=after.pk)
    following = waiting.order_by("expires_at", "pk").first()
    return f"{_page_url(following)}?{urlencode({'queue': 1, **_chosen(request)})}" if following else ""


def _values(approvals: Sequence[Approval]) -> Iterator[tuple[Approval, subjects.Values]]:
    for kind, subject in subjects.SUBJECTS.items():
        yield from subject.values([approval for approval in approvals if approval.kind == kind])


def _ticked(request: HttpRequest) -> dict[UUID, str]:
    """Each ticked approval, and the digest that the list showed for it."""
    try:
        return {UUID(tick[:36]): tick[37:] for tick in request.POST.getlist("ticked")}
    except ValueError:
        return {}


def _decided_as_asked(person: User, shown: dict[UUID, str], decision: str | None) -> set[UUID]:
    """Which of these the person has decided in this way, with this request or with an earlier tap of the button."""
    own = Signature.objects.filter(approval__in=shown, staff=person).select_related("approval")
    found = set()
    for signature in own:
        approval = signature.approval
        if signature.approves:
            stands = approval.state == State.APPROVED or (approval.is_open and person in services.counted(approval))
            if decision == "approve" and stands and approval.digest == shown[approval.pk]:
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


@admin.register(Approval)
class ApprovalAdmin(Pages):
    def has_view_permission(self, request: HttpRequest, obj: Approval | None = None) -> bool:
        if not request.user.is_authenticated:
            return False
        person = person_of(request)
        member = person.groups.filter(name__in=[staff.APPROVERS, staff.SECURITY, staff.AUDITORS]).exists()
        return member or staff.named_on("approve_connector", person).exists()

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.queue_view, "changelist"),
            self.route("ticked/", self.ticked_view, "ticked"),
            self.route("<uuid:object_id>/change/", self.approval_view, "change"),
        ]

    def queue_view(self, request: HttpRequest) -> HttpResponse:
        person, now, closed = person_of(request), timezone.now(), request.GET.get("show") == "closed"
        waits = Q(state=State.OPEN, expires_at__gt=now)
        listed = eligibility.visible_to(person).filter(~waits if closed else waits)
        found = _filtered(request, listed).select_related("agent")
        ordered = found.order_by("-closed_at" if closed else "expires_at", "pk")
        page = Paginator(ordered, PAGE).get_page(request.GET.get("page"))
        ids = [approval.pk for approval in page]
        mine = set(eligibility.decided_by(person).filter(pk__in=ids).values_list("pk", flat=True))
        tickable = set(eligibility.waiting_for(person).filter(pk__in=ids).values_list("pk", flat=True))
        signed = set(Signature.objects.filter(approval__in=ids).values_list("approval", flat=True))
        glances = {
            approval.pk: display.table(values.data, KEY_VALUES)
            for approval, values in _values([approval for approval in page if approval.pk in mine])
        }
        rows = [
            {
                "approval": approval,
                "mine": approval.pk in mine,
                "tickable": approval.pk in tickable,
                "glance": glances.get(approval.pk),
                "counted": len(services.counted(approval)) if approval.pk in signed and not closed else 0,
                "soon": approval.expires_at < now + timedelta(hours=1),
            }
            for approval in page
        ]
        chosen, labels = _chosen(request), {"tool": _("All tools"), "agent": _("All agents")}
        filters = []
        for name, field in FILTERS.items():
            options = {*listed.values_list(field, flat=True).distinct(), chosen.get(name)}
            label = labels.get(name, _("All connectors"))
            filters.append((name, label, sorted(filter(None, options)), chosen.get(name)))
        context = {"page": page, "rows": rows, "filters": filters, "closed": closed, "query": urlencode(chosen)}
        return self.render(request, "queue", _("Approvals"), can_tick=bool(tickable), **context)

    def approval_view(self, request: HttpRequest, object_id: UUID) -> HttpResponse:
        person = person_of(request)
        approval = get_object_or_404(eligibility.visible_to(person).select_related("agent", "connector"), pk=object_id)
        context: dict[str, Any] = {"comment": request.POST.get("comment", "")}
        if request.method == "POST":
            try:
                if request.POST.get("decision") != "uncover":
                    return self._decided(request, self._decide(request, approval, request.POST.get("digest", "")))
                context["uncovered"] = [(name, str(value)) for name, value in services.uncover(approval, by=person)]
            except ApprovalRefused as refusal:
                approval.refresh_from_db()
                shown = {approval.pk: request.POST.get("digest", "")}
                if _decided_as_asked(person, shown, request.POST.get("decision")):
                    messages.info(request, _("Your first decision was recorded. Sending it again changed nothing."))
                    return self._decided(request, approval)
                messages.error(request, str(refusal))

        subject, decides = subjects.of(approval), eligibility.decided_by(person).filter(pk=approval.pk).exists()
        signatures = list(approval.signatures.select_related("staff"))
        context |= {"approval": approval, "decides": decides, "signatures": signatures}
        context |= {"subject": subject, "next": _next_url(request, approval), "queue": _queue_url(request)}
        if approval.is_open:
            own = staff.humans()[person.pk].accounts
            signed = any(signature.staff_id in own and signature.approves for signature in signatures)
            context["counted"] = counted = services.counted(approval)
            context["obstacle"] = eligibility.obstacle(approval, person)
            if signed and len(counted) < approval.quorum and not context["obstacle"]:
                context["obstacle"] = _("You have approved this. It waits for someone else.")
            context["shortfall"] = eligibility.shortfall(approval)
        context |= subject.page(approval, decides=decides)
        response = self.render(request, "approval", approval.title, **context)
        if context.get("busy"):
            response["Refresh"] = "2"
        return response

    def _decide(self, request: HttpRequest, approval: Approval, digest: str) -> Approval:
        person, comment = person_of(request), request.POST.get("comment", "").replace("\r\n", "\n").strip()
        match request.POST.get("decision"):
            case "approve":
                return services.approve(approval.pk, by=person, digest=digest, comment=comment, form=request.POST)
            case "reject":
                return services.reject(approval.pk, by=person, comment=comment)
        raise ApprovalRefused(_("Choose Approve or Reject."))

    def _decided(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        """Someone who works through the queue gets the next one. Someone who followed a link sees the outcome."""
        if "queue" not in request.GET:
            return redirect(_page_url(approval))
        said = _("You rejected %s.") if approval.state == State.REJECTED else _("You approved %s.")
        link = format_html('{} <a href="{}"><u>{}</u></a>', said % approval, _page_url(approval), _("See its outcome"))
        messages.success(request, link)
        return redirect(_next_url(request, approval) or _queue_url(request))

    def ticked_view(self, request: HttpRequest) -> HttpResponse:
        """Decides the ticked approvals one by one, after a step that shows all their values."""
        ticked, approving = _ticked(request), request.POST.get("decision") == "approve"
        waiting = eligibility.waiting_for(person_of(request)).filter(pk__in=ticked)
        approvals = list(waiting.select_related("agent").order_by("expires_at", "pk"))
        if not 0 < len(ticked) <= PAGE:
            messages.error(request, _("Tick from 1 to %d that still wait for you.") % PAGE)
        elif approving and len({(approval.kind, approval.title) for approval in approvals}) > 1:
            messages.error(request, _("Only calls of one tool can be approved together. Filter by tool first."))
        elif approvals and "confirmed" not in request.POST:
            if gone := len(ticked) - len(approvals):
                messages.warning(request, _("Left out, as they no longer wait for you: %d.") % gone)
            return self._confirmation(request, approvals, ticked, approving)
        else:
            self._report(request, ticked, self._decide_each(request, approvals, ticked))
        return redirect(_queue_url(request))

    def _confirmation(
        self, request: HttpRequest, approvals: list[Approval], ticked: dict[UUID, str], approving: bool
    ) -> HttpResponse:
        tables = {}
        for approval, values in _values(approvals):
            if values.complete and (table := display.table(values.data)).fits:
                tables[approval.pk] = table
        included = [approval for approval in approvals if approval.pk in tables or not approving]
        rows = [(approval, ticked[approval.pk], tables.get(approval.pk)) for approval in included]
        apart = [approval for approval in approvals if approval not in included]
        context = {"rows": rows, "apart": apart, "approving": approving, "queue": _queue_url(request)}
        return self.render(request, "ticked", _("Approvals"), **context)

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
        """Say what is true of them now. After a double tap, the browser shows the request that did only a part."""
        person, decision = person_of(request), request.POST.get("decision")
        now = eligibility.visible_to(person).in_bulk(ticked)
        done = _decided_as_asked(person, ticked, decision) & now.keys()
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


@admin.register(Notification)
class InboxAdmin(Pages):
    def has_view_permission(self, request: HttpRequest, obj: Notification | None = None) -> bool:
        return request.user.is_authenticated

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.inbox_view, "changelist"), self.route("<int:object_id>/", self.open_view, "change")]

    def inbox_view(self, request: HttpRequest) -> HttpResponse:
        own = Notification.objects.filter(person=person_of(request))
        if request.method == "POST":
            own.filter(read=False).update(read=True)
            return redirect(request.path)
        page = Paginator(own.order_by("read", "-pk"), PAGE).get_page(request.GET.get("page"))
        return self.render(request, "inbox", _("Notifications"), page=page, unread=unread_count(request))

    def open_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        notification = get_object_or_404(Notification, person=person_of(request), pk=object_id)
        notification.read = True
        notification.save(update_fields=["read"])
        return redirect(notification.url)
