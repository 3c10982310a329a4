"""Two signatures for a change that lets tools run with fewer approvals."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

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


def effect(floor: JSON) -> str:
    """What a lowering does, in a signer's words."""
    needs, wanted = floor["needs"], floor["wanted"]
    sentences = {
        "risk": _("Risk goes from %(was)s to %(now)s."),
        "quorum": _("The quorum goes from %(was)s to %(now)s."),
        "confirm": _("The user no longer confirms."),
        "approve_writes": _("Writes are no longer all held."),
    }
    said = [
        text % {"was": needs[key], "now": wanted[key]} for key, text in sentences.items() if needs[key] != wanted[key]
    ]
    for refusal in wanted.get("refusals", ()):
        if refusal not in needs.get("refusals", ()):
            error = " ".join(filter(None, [refusal["code"], refusal["text"]]))
            said.append(_("The error “%s” counts as proof that nothing was done.") % error)
    if wanted["risk"] == "read" != needs["risk"]:
        said.append(_("A read is retried, so a call may then be sent twice."))
    return " ".join(said)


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
        for name, floor in sorted(approval.terms["tools"].items()):
            groups[effect(floor)].append(f"{name}  {floor['operation']}")
        counted = [(ngettext("%s tool.", "%s tools.", len(each)) % f"{len(each):,}", each) for each in groups.values()]
        return {"lists": [(f"{count} {said}", lines) for said, (count, lines) in zip(groups, counted, strict=True)]}

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        approval_requirements.lower(list(Tool.objects.filter(name__in=approval.terms["tools"])), approvers)


DOWNGRADE = Downgrade()


def follow(tools: Sequence[Tool], by: Actor, **_: Any) -> None:
    """Ask once for all of these that wait, in the place of what was asked for them before."""
    names = {tool.name for tool in tools}
    for approval in DOWNGRADE.waiting().filter(terms__tools__has_any_keys=list(names)):
        rest = {name: floor for name, floor in approval.terms["tools"].items() if name not in names}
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
