"""Puts "What if?" on the forms that change policy, and its answer above them."""

from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import Event
from audit.services import may_reveal
from gateway.services import what_if
from gateway.services.explain import Verdict
from reach_project.admin.display import Detail, Notice, Table, Tone, badge, link
from reach_project.admin.forms import Form

MOST_ROWS = 100
VERDICTS: dict[Verdict, tuple[Any, Tone]] = {
    Verdict.ALLOWED: (gettext_lazy("allowed"), "good"),
    Verdict.HELD: (gettext_lazy("held"), "warn"),
    Verdict.REFUSED: (gettext_lazy("refused"), "bad"),
}


def verdict_badge(verdict: Verdict) -> str:
    return badge(*VERDICTS[verdict])


def what_if_context(request: HttpRequest, form: Form) -> dict[str, Any]:
    """The buttons for a form's page, and the answer if one of them was pressed."""
    buttons = [("masked", _("What if?"))]
    if may_reveal(request.user):
        buttons.append(("originals", _("What if, using the unmasked values?")))
    context: dict[str, Any] = {"what_ifs": buttons}
    if form.unmade:
        change, place = form.unmade
        reveal = form.data["what_if"] == "originals"
        form.run(lambda: context.update(answer=_answer(what_if.replay(change, by=request.user, reveal=reveal))), place)
    return context


def _answer(report: what_if.Report) -> Detail:
    detail = Detail(_("What if"), report.summary(), [badge(_("nothing was saved"))])
    detail.notices = [Notice(text) for text in report.caveats()]
    if not report.pairs:
        detail.summary += " " + _("A change that needs signatures counts only once it is signed.")
    reasons = {why for _agent, _tool, why in report.unknown}
    if what_if.Unknown.BAND in reasons:
        text = _("Amounts are replayed in bands: up to 10, up to 20, 50, 100, 200, 500, 1,000 and so on.")
        detail.notices.append(Notice(text, tone=""))
    if reasons & {what_if.Unknown.MASKED, what_if.Unknown.BAND}:
        text = _("Someone who is also in revealers can replay with the masked values, as long as those are kept.")
        detail.notices.append(Notice(text, tone=""))
    changed = [
        (group, [agent, tool, verdict_badge(before), verdict_badge(after)])
        for (agent, tool, before, after), group in report.changed.items()
    ]
    unknown = [(group, [agent, tool, _(why)]) for (agent, tool, why), group in report.unknown.items()]
    for title, columns, groups in (
        (_("Would change"), [_("Without it"), _("With it")], changed),
        (_("Cannot be evaluated"), [_("Because")], unknown),
    ):
        groups.sort(key=lambda each: -each[0].calls)
        rows = [
            [*cells, f"{group.calls:,}", link(Event(pk=group.latest), _("Latest"))]
            for group, cells in groups[:MOST_ROWS]
        ]
        if len(groups) > MOST_ROWS:
            title += _(": the %(most)d commonest of %(all)s") % {"most": MOST_ROWS, "all": f"{len(groups):,}"}
        detail.tables.append(Table(title, [_("Agent"), _("Tool"), *columns, _("Calls"), ""], rows))
    return detail
