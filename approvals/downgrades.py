"""Two signatures for a change that lets tools run with fewer approvals."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from approvals.changes import Change
from approvals.models import Approval
from registry import approval_requirements
from registry.adapters.base import JSON
from registry.models import Tool
from registry.services import lock_policy
from registry.staff import Actor


def _terms(tools: Iterable[Tool]) -> JSON | None:
    found = {
        tool.name: {"operation": f"{tool.method} {tool.path}".strip(), **tool.floor}
        for tool in tools
        if approval_requirements.waits(tool)
    }
    return {"tools": found} if found else None


def effect(stored: JSON) -> str:
    """What a downgrade does, in a signer's words. It takes a tool's requirements in their stored form."""
    required = msgspec.convert(stored, approval_requirements.Requirements)
    needs, wanted, said = required.needs, required.wanted, []
    if needs.risk != wanted.risk:
        said.append(_("Risk goes from %(was)s to %(now)s.") % {"was": needs.risk, "now": wanted.risk})
    if needs.quorum != wanted.quorum:
        said.append(_("The quorum goes from %(was)s to %(now)s.") % {"was": needs.quorum, "now": wanted.quorum})
    if needs.confirm != wanted.confirm:
        said.append(_("The user no longer confirms."))
    if needs.approve_writes != wanted.approve_writes:
        said.append(_("Writes are no longer all held."))
    if needs.labels != wanted.labels:
        said.append(
            _("Labels go from %(was)s to %(now)s.") % {"was": _spelt(needs.labels), "now": _spelt(wanted.labels)}
        )
        said.append(_("Fewer calls then wait after an agent has read outside text."))
    for refusal in required.unsigned_refusals:
        error = " ".join(filter(None, [refusal["code"], refusal["text"]]))
        said.append(_("The error “%s” counts as proof that nothing was done.") % error)
    if wanted.risk == "read" != needs.risk:
        said.append(_("A read is retried, so a call may then be sent twice."))
    return " ".join(said)


def _spelt(labels: list[str] | None) -> str:
    if labels is None:
        return _("the adapter's own")
    return ", ".join(labels) or _("none")


class Downgrade(Change):
    kind = "lowering"

    def current(self, approval: Approval) -> JSON | None:
        return _terms(Tool.objects.filter(name__in=approval.terms["tools"]))

    def wording(self, terms: JSON) -> tuple[str, str]:
        count = len(terms["tools"])
        what = next(iter(terms["tools"])) if count == 1 else _("%s tools") % f"{count:,}"
        return _("Fewer approvals for %s") % what, _("Lowering what a call needs takes two people in security.")

    def shown(self, approval: Approval) -> dict[str, Any]:
        groups = defaultdict(list)
        for name, stored in sorted(approval.terms["tools"].items()):
            groups[effect(stored)].append(f"{name}  {stored['operation']}")
        counted = [(ngettext("%s tool.", "%s tools.", len(each)) % f"{len(each):,}", each) for each in groups.values()]
        return {"lists": [(f"{count} {said}", lines) for said, (count, lines) in zip(groups, counted, strict=True)]}

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        approval_requirements.downgrade(list(Tool.objects.filter(name__in=approval.terms["tools"])), approvers)


DOWNGRADE = Downgrade()


def follow(tools: Sequence[Tool], by: Actor) -> None:
    """Open one approval for those of these tools that wait for a downgrade, and take them out of earlier ones."""
    names = {tool.name for tool in tools}
    for approval in DOWNGRADE.waiting().filter(terms__tools__has_any_keys=list(names)):
        rest = {name: stored for name, stored in approval.terms["tools"].items() if name not in names}
        DOWNGRADE.restate(approval, {"tools": rest} if rest else None, by=by)
    if terms := _terms(tools):
        DOWNGRADE.ask(uuid.uuid4(), terms, by=by)


@transaction.atomic
def ask_again(tool: Tool, *, by: Actor) -> Approval | None:
    """The approval that a tool waits for. After a rejection or an expiry, a new one."""
    lock_policy()
    waiting = DOWNGRADE.waiting().filter(terms__tools__has_key=tool.name)
    if not waiting.exists():
        follow(list(Tool.objects.filter(pk=tool.pk)), by)
    return waiting.first()
