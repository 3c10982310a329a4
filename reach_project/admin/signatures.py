"""What a page says of a wildcard, an exemption or an internal destination: whether it holds, and what it waits for."""

from typing import Any

from django.utils.translation import gettext as _

from approvals.models import Approval
from approvals.services import counted
from permissions import snapshot
from permissions.internal import INTERNAL
from permissions.models import Grant, Role
from permissions.signing import Timed
from reach_project.admin.display import Button, Notice, url, when
from registry.models import Agent, Tool
from registry.wording import few


def to_sign(approval: Approval) -> Button:
    return Button(_("Open the approval"), url(approval), style="primary")


def of_internal(grant: Grant) -> list[Notice]:
    if not INTERNAL.terms(grant):
        return []
    if approval := INTERNAL.approval_of(grant):
        text = _("Its destination counts as internal only when two people in security have signed that.")
        return [Notice(text, to_sign(approval))]
    return [Notice(_("Its internal destination is not signed for its tools as they are now. Save it to ask again."))]


def notices(subject: Timed[Any], row: Grant | Role, renew: Button | None) -> list[Notice]:
    role = row.role if isinstance(row, Grant) else row
    about = {"what": subject.wording({"role": role.name})[0], "until": when(getattr(row, subject.until))}
    approval, found = subject.approval_of(row), []
    button = None if approval else renew
    if subject.holds(row):
        about["signers"] = ", ".join(row.signed["signers"])
        found.append(Notice(_("%(what)s: in force until %(until)s, signed by %(signers)s.") % about, button, "good"))
        unsigned = [agent.name for agent in role.agents.exclude(pk__in=row.signed["agents"])]
        if unsigned:
            found.append(Notice(_("It does not hold for %s without fresh signatures.") % few(unsigned, 20)))
        gone = snapshot.moved(row) if isinstance(row, Role) else {}
        if any(gone.values()):
            rows = [*Agent.objects.filter(pk__in=gone["agents"]), *Tool.objects.filter(pk__in=gone["tools"])]
            text = _(
                "It no longer covers %s: the environment, operation or destination is not the one that was signed."
            )
            found.append(Notice(text % few([str(each) for each in rows], 20)))
    elif about["until"]:
        found.append(Notice(_("%(what)s: ended at %(until)s.") % about, button))
    elif not approval:
        found.append(Notice(_("%(what)s: not signed, so it has no effect.") % about, button))
    if approval:
        about["count"] = str(len(counted(approval)))
        waits = _("%(what)s: waits for two people in security, and %(count)s signed. Nothing new holds until then.")
        found.append(Notice(waits % about, to_sign(approval)))
    return found
