"""Requests for one tool for one agent. One person in security decides, and never an owner of that agent."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import count
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import eligibility
from approvals.changes import Change
from approvals.models import Approval, State
from approvals.subjects import Values
from audit import events
from audit.masking import DEFAULT
from permissions import overlaps, services
from permissions.live import Caller
from permissions.models import Role
from permissions.sessions import user_claims
from registry.adapters.base import JSON, BadConfig
from registry.models import Agent, Tool

MOST, MAX_REASON, QUIET = 20, 1000, timedelta(days=1)


class TooMany(Exception):
    pass


@transaction.atomic
def request(agent_id: int, tool: object, reason: object, *, by: User | Caller) -> Approval:
    """Queue a request, or return its duplicate. The catalogue is not read, so no answer reveals which tools exist."""
    if not isinstance(tool, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,320}", tool):
        raise BadConfig("tool: give the full name of one tool, such as `erp.getOrder`. A pattern cannot be requested.")
    if not isinstance(reason, str) or not reason.strip() or len(reason) > MAX_REASON or "\0" in reason:
        raise BadConfig(f"reason: say why it is needed, in at most {MAX_REASON} characters of plain text.")
    agent = Agent.objects.select_for_update(no_key=True).get(pk=agent_id)
    now, tool = timezone.now(), DEFAULT.text(tool)
    counted = Q(state=State.OPEN, expires_at__gt=now)
    if isinstance(by, Caller):  # Recent rejections count too, or an agent could ask again at once.
        counted |= Q(state=State.REJECTED, closed_at__gt=now - QUIET)
    recent = Approval.objects.filter(counted, kind=ACCESS.kind, agent=agent)
    if same := recent.filter(terms__tool=tool).first():
        return same
    if isinstance(by, Caller):
        if by.client:  # Many signed-in people share one agent.
            recent = recent.filter(user=by.user)
        if recent.count() >= MOST:
            raise TooMany
        actor, user, aliases = f"agent:{agent.name}", by.user, eligibility.aliases(user_claims(by))
    else:
        if not by.is_staff and recent.filter(user=by.username).count() >= MOST:
            raise TooMany
        actor, user, aliases = events.actor_of(by), by.username, []
    terms = {"agent": agent.name, "tool": tool, "reason": DEFAULT.text(reason), "asked_by": actor}
    return ACCESS.ask(f"{agent.pk}:{tool}"[:64], terms, by=actor, agent=agent, user=user, aliases=aliases)


def own_role_name(agent: Agent) -> str:
    """The role for an agent's requested tools. It is new or this agent's alone, so no other agent gains them."""
    names = (f"{agent.name[:48]}.requested{number if number > 1 else ''}" for number in count(1))
    return next(
        name
        for name in names
        if not (role := Role.objects.filter(name=name).first()) or list(role.agents.all()) == [agent]
    )


class AccessRequest(Change):
    kind, quorum = "access", 1

    def current(self, approval: Approval) -> JSON | None:
        return dict(approval.terms) if approval.agent else None

    def wording(self, terms: JSON) -> tuple[str, str]:
        return _("Access to %s") % terms["tool"], _("A request for access takes one person in security.")

    def headline(self, approval: Approval) -> str:
        return _("A tool is requested for %(agent)s") % {"agent": approval.terms["agent"]}

    def event_fields(self, approval: Approval) -> dict[str, Any]:
        return {"name": approval.title, **{key: approval.terms[key] for key in ("agent", "tool", "reason")}}

    def values(self, approvals: Sequence[Approval]) -> Iterator[tuple[Approval, Values]]:
        for approval in approvals:
            yield approval, Values({"(unchecked)": approval.terms["reason"]}, complete=False)

    def _tool(self, approval: Approval) -> Tool | None:
        return Tool.objects.filter(name=approval.terms["tool"], removed=False).first()

    def _objection(self, approval: Approval) -> str:
        tool = self._tool(approval)
        if tool is None:
            return _("There is no such tool, so this can only be rejected.")
        if tool.settings.user_scoped:
            return _("%s is user-scoped. Reject this, and add a grant that has `bind` or `require`.") % tool
        if approval.agent and (limited := overlaps.limiting(approval.agent, tool.name)):
            grant, limits = limited[0]
            text = _(
                "This would undo the limits (%(limits)s) of grant %(grant)s of %(role)s, since grants add up. "
                "Reject this, and edit that grant if the agent needs more."
            )
            return text % {"limits": ", ".join(limits), "grant": grant, "role": grant.role}
        return ""

    def recheck(self, approval: Approval) -> str:
        return super().recheck(approval) or self._objection(approval)

    def shown(self, approval: Approval) -> dict[str, Any]:
        terms, tool = approval.terms, self._tool(approval)
        rows = [(_("Agent"), terms["agent"]), (_("Tool"), terms["tool"])]
        if tool:
            rows += [(_("Risk"), tool.get_risk_display()), (_("Operation"), f"{tool.method} {tool.path}")]
        rows.append((_("Limits"), _("None. It is granted to this agent alone, until it is revoked.")))
        asker = terms["asked_by"].removeprefix("staff:")
        whose = _("The agent's own words") if asker == terms["asked_by"] else _("The words of %s") % asker
        shown: dict[str, Any] = {"terms": rows, "words": (whose, terms["reason"])}
        if approval.is_open and (objection := self._objection(approval)):
            shown["obstacle"] = objection
        return shown

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        agent, by = approval.agent, approvers[0]
        assert agent is not None
        name = own_role_name(agent)
        role = Role.objects.filter(name=name).first() or services.save_role(name, f"Requested for {agent}.", by=by)
        reason = f"Requested by {approval.terms['asked_by']}, in approval {approval.pk}."
        services.save_grant(role, [approval.terms["tool"]], {"reason": reason}, by=by)
        services.set_roles(agent, [*agent.roles.all(), role], by=by)


ACCESS = AccessRequest()
