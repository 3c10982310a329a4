"""Wildcards and exemptions: what two people in security sign, and for how long it then holds."""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import notifications, services
from approvals.changes import Change
from approvals.models import Approval
from audit import events
from permissions import coverage, overlaps, sentences, snapshot
from permissions.live import terms_digest
from permissions.models import Grant, GrantedTool, Role
from permissions.overrides import has_expired
from registry import staff
from registry.adapters.base import JSON, BadConfig, Risk
from registry.services import lock_policy
from registry.staff import Actor

USUAL, LONGEST, NOTICE = timedelta(days=7), timedelta(days=30), timedelta(days=1)

R = TypeVar("R", Grant, Role)


def check(reason: str, expires: datetime | None, place: str) -> None:
    if not reason.strip():
        raise BadConfig("say why it is needed. Two people in security will read this and sign.", f"{place}.reason")
    if expires and expires > timezone.now() + LONGEST:
        raise BadConfig(f"it can last {LONGEST.days} days at most.", f"{place}.expires")


def spelt(rules: JSON) -> str:
    """The end is shown on a line of its own."""
    return sentences.terms({key: value for key, value in rules.items() if key != "expires"})


class Timed(Change, Generic[R]):
    """A signed change that expires. Its terms have `role`, `reason`, `expires`, and `agents` (ids by name)."""

    model: type[R]
    until: str  # The column that holds its end.

    @abstractmethod
    def terms(self, row: R) -> JSON | None:
        """What there is to sign now."""

    @abstractmethod
    def unsigned(self, row: R, terms: JSON) -> bool:
        """Whether a change to the role has put something in the terms that the signatures do not cover."""

    @abstractmethod
    def sign(self, row: R, terms: JSON, until: datetime, signed: JSON, **event: Any) -> None: ...

    def current(self, approval: Approval) -> JSON | None:
        row = self.model._default_manager.filter(pk=approval.subject_id).first()
        return self.terms(row) if row else None

    def approval_of(self, row: R) -> Approval | None:
        return self.waiting().filter(subject_id=str(row.pk)).first()

    def holds(self, row: R) -> bool:
        return bool((until := getattr(row, self.until)) and until > timezone.now())

    def follow(self, row: R, *, by: Actor, afresh: bool = False) -> Approval | None:
        """Update or open the row's approval after a change. Only `afresh` asks again for an ended or rejected one."""
        if approval := self.approval_of(row):
            return self.restate(approval, self.terms(row), by=by)
        if (afresh or self.holds(row)) and (terms := self.terms(row)) and (afresh or self.unsigned(row, terms)):
            return self.ask(row.pk, terms, by=by)
        return None

    @transaction.atomic
    def renew(self, row: R, *, by: Actor) -> Approval:
        lock_policy()
        fresh = self.model._default_manager.filter(pk=row.pk).first()
        if fresh and (approval := self.follow(fresh, by=by, afresh=True)):
            return approval
        raise BadConfig(_("There is nothing to sign: it covers no tool, or its `expires` has passed. Edit it first."))

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        terms, now = approval.terms, timezone.now()
        until = min(datetime.fromisoformat(terms["expires"]), now + LONGEST) if terms["expires"] else now + USUAL
        until, signers = until.replace(microsecond=0), [person.username for person in approvers]
        self.sign(
            self.model._default_manager.get(pk=approval.subject_id),
            terms,
            until,
            {"agents": sorted(terms["agents"].values()), "signers": signers},
            actor=approvers[-1],
            name=terms["role"],
            agents=sorted(terms["agents"]),
            signers=signers,
            approval=str(approval.pk),
        )

    def _common(self, terms: JSON) -> list[tuple[str, str]]:
        ends = terms["expires"] and f"{timezone.localtime(datetime.fromisoformat(terms['expires'])):%Y-%m-%d %H:%M %Z}"
        return [
            (_("Role"), terms["role"]),
            (_("Agents"), ", ".join(sorted(terms["agents"])) or _("None yet. Each new one needs fresh signatures.")),
            (_("Ends"), ends or _("%d days after the second signature") % USUAL.days),
            (_("Reason"), terms["reason"]),
        ]


def _basics(role: Role, asked: JSON) -> JSON:
    agents = dict(role.agents.values_list("name", "pk"))
    return {"role": role.name, "agents": agents, "reason": asked.get("reason", ""), "expires": asked.get("expires")}


class Wildcard(Timed[Grant]):
    kind, model, until = coverage.WILDCARD_KIND, Grant, "signed_until"

    def terms(self, row: Grant) -> JSON | None:
        if not row.patterns or has_expired(row.stored_rules, timezone.now()):
            return None
        tools = {tool.name: [tool.pk, tool.risk] for tool in coverage.matching(row)}
        own = {"patterns": row.patterns, "rules": row.stored_rules, "tools": tools}
        return _basics(row.role, row.stored_rules) | own if tools else None

    def unsigned(self, row: Grant, terms: JSON) -> bool:
        return not set(terms["agents"].values()) <= set(row.signed.get("agents", ()))

    def wording(self, terms: JSON) -> tuple[str, str]:
        return _("Wildcard for %s") % terms["role"], _("A grant by pattern takes two people in security.")

    def shown(self, approval: Approval) -> dict[str, Any]:
        terms = approval.terms
        by_risk = {
            risk: sorted(name for name, (_pk, its) in terms["tools"].items() if its == risk) for risk in reversed(Risk)
        }
        own = [
            (_("Patterns"), ", ".join(terms["patterns"])),
            (_("Limits"), spelt(terms["rules"]) or _("none")),
            (_("Tools"), _("%s, and none that is added later") % f"{len(terms['tools']):,}"),
        ]
        lists = [(f"{len(names):,} {risk}", names) for risk, names in by_risk.items() if names]
        shown: dict[str, Any] = {"terms": self._common(terms) + own, "lists": lists}
        if approval.is_open:
            lifts = self._lifts(approval)
            if objection := overlaps.objection(lifts):
                shown["obstacle"] = objection
            shown["warnings"] = [str(lift) for lift in lifts if lift.is_meant][: overlaps.MOST_LINES]
        return shown

    def _lifts(self, approval: Approval) -> list[overlaps.Lift]:
        return overlaps.find(Grant.objects.filter(pk=approval.subject_id))

    def recheck(self, approval: Approval) -> str:
        """Check overlaps again: since the wildcard was saved, it may have come to match another grant's tool."""
        return super().recheck(approval) or overlaps.objection(self._lifts(approval))

    def sign(self, row: Grant, terms: JSON, until: datetime, signed: JSON, **event: Any) -> None:
        tools = sorted(pk for pk, _risk in terms["tools"].values())
        digest = terms_digest([row.role_id, row.patterns, row.stored_rules], until)
        row.signed = signed | {"tools": tools, "seal": digest}
        row.signed_until = until
        row.save()
        GrantedTool.objects.filter(grant=row).delete()
        GrantedTool.objects.bulk_create(GrantedTool(grant=row, tool_id=pk) for pk in tools)
        events.record("grant.signed", grant=row.pk, tools=sorted(terms["tools"]), until=until.isoformat(), **event)
        EXEMPTION.follow(row.role, by=event["actor"])


class Exempting(Timed[Role]):
    kind, model, until = "exemption", Role, "exempt_until"

    def terms(self, row: Role) -> JSON | None:
        if not row.exemption or has_expired(row.exemption, timezone.now()):
            return None
        grants: JSON = {}
        high = GrantedTool.objects.filter(grant__role=row, tool__risk=Risk.HIGH, tool__removed=False)
        for grant, rules, name, pk in high.values_list("grant", "grant__stored_rules", "tool__name", "tool"):
            grants.setdefault(str(grant), {"rules": rules, "tools": {}})["tools"][name] = pk
        if not grants:
            return None
        terms, does = _basics(row, row.exemption), high.values_list("tool__name", "tool__method", "tool__path")
        return terms | {
            "grants": grants,
            "operations": {name: f"{method} {path}".strip() for name, method, path in does},
            "footing": snapshot.signed_scope(terms["agents"].values(), high.values("tool")),
        }

    def unsigned(self, row: Role, terms: JSON) -> bool:
        def covered(grant: str, asked: JSON) -> bool:
            signed = row.signed["grants"].get(grant, {})
            same = signed.get("seal") == terms_digest([row.exemption, asked["rules"]], row.exempt_until)
            return same and set(asked["tools"].values()) <= set(signed["tools"])

        agents = set(terms["agents"].values()) <= set(row.signed["agents"])
        return not (agents and all(covered(*each) for each in terms["grants"].items()))

    def wording(self, terms: JSON) -> tuple[str, str]:
        why = _("Letting high-risk calls run without approval takes two people in security.")
        return _("Exemption from approval for %s") % terms["role"], why

    def shown(self, approval: Approval) -> dict[str, Any]:
        title, lists = _("%(count)s high, with no approval, by grant #%(grant)s. Limits: %(limits)s"), []
        for pk, grant in approval.terms["grants"].items():
            about = {"count": f"{len(grant['tools']):,}", "grant": pk, "limits": spelt(grant["rules"]) or _("none")}
            lines = [f"{name}  {approval.terms['operations'][name]}" for name in sorted(grant["tools"])]
            lists.append((title % about, lines))
        environments = ", ".join(sorted(set(approval.terms["footing"]["agents"].values())))
        return {
            "terms": [*self._common(approval.terms), (_("Environments"), environments or _("none"))],
            "lists": lists,
        }

    def sign(self, row: Role, terms: JSON, until: datetime, signed: JSON, **event: Any) -> None:
        grants = {
            pk: {"tools": sorted(grant["tools"].values()), "seal": terms_digest([row.exemption, grant["rules"]], until)}
            for pk, grant in terms["grants"].items()
        }
        row.signed, row.exempt_until = signed | {"grants": grants, "footing": terms["footing"]}, until
        row.save()
        named = {pk: sorted(grant["tools"]) for pk, grant in terms["grants"].items()}
        tools = sorted(set().union(*named.values()))
        events.record("role.exempted", grants=named, tools=tools, until=until.isoformat(), **event)


WILDCARD, EXEMPTION = Wildcard(), Exempting()


def follow(role_id: int, *, by: Actor) -> None:
    """After a change to a role's grants or agents, ask for the signatures that it now lacks."""
    for grant in Grant.objects.filter(role=role_id).exclude(patterns=[]):
        WILDCARD.follow(grant, by=by)
    for role in Role.objects.filter(pk=role_id, exemption__isnull=False):
        EXEMPTION.follow(role, by=by)


def carry_over(grant: Grant, rules: JSON) -> None:
    """Give a grant rules that allow exactly what its stored ones do, and keep the signatures that those have."""
    role, old = Role.objects.get(pk=grant.role_id), grant.stored_rules
    if grant.signed.get("seal") == terms_digest([role.pk, grant.patterns, old], grant.signed_until):
        grant.signed["seal"] = terms_digest([role.pk, grant.patterns, rules], grant.signed_until)
    exempted = role.signed.get("grants", {}).get(str(grant.pk), {})
    if exempted.get("seal") == terms_digest([role.exemption, old], role.exempt_until):
        exempted["seal"] = terms_digest([role.exemption, rules], role.exempt_until)
        role.save()
    grant.stored_rules = rules
    grant.save()


def withdraw(subject: Change, ids: Sequence[int], *, by: Actor) -> None:
    for approval in subject.waiting().filter(subject_id__in=map(str, ids)):
        services.withdraw(approval.pk, by=by, why="It is no longer asked for.")


def warn_of_endings() -> None:
    """Tell the signers once, a day before a wildcard or exemption ends. If they have all left, tell security."""
    now, security = timezone.now(), staff.members(staff.SECURITY)
    subjects: list[Timed[Any]] = [WILDCARD, EXEMPTION]
    for subject in subjects:
        for row in subject.model._default_manager.filter(**{f"{subject.until}__range": (now, now + NOTICE)}):
            until, role = getattr(row, subject.until), getattr(row, "role", row)
            about = {"when": f"{until:%Y-%m-%d %H:%M %Z}", "what": subject.wording({"role": role.name})[0]}
            notifications.notify(
                security.filter(username__in=row.signed["signers"]) or security,
                _("Ends at %(when)s: %(what)s") % about,
                f"{settings.REACH_PUBLIC_URL}/admin/permissions/{row._meta.model_name}/{row.pk}/change/",
                key=f"ending:{subject.kind}:{row.pk}:{until.timestamp():.0f}",
            )
