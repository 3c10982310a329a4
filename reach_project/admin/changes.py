"""The difference between versions, as a table."""

from collections.abc import Mapping, Sequence

from django.utils.translation import gettext as _

from reach_project.admin.display import Button, Table, badge, code
from registry.differences import Change

MOST = 300


def table(title: str, changes: Mapping[str, Sequence[Change]], button: Button | None = None) -> Table:
    """By tool name. Past `MOST` rows, compatible changes are left out first."""
    pairs = [(name, change) for name, found in changes.items() for change in found]
    if len(pairs) > MOST:
        title += _(": %(most)d of %(all)s changes") % {"most": MOST, "all": f"{len(pairs):,}"}
        pairs.sort(key=lambda pair: not pair[1].breaking)
    kinds = {True: badge(_("breaking"), "bad"), False: badge(_("compatible"), "good")}
    rows = [[name, code(change.place), change.text, kinds[change.breaking]] for name, change in pairs[:MOST]]
    return Table(title, [_("Tool"), _("Where"), _("Change"), ""], rows, button=button)
