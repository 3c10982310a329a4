"""Phrases that pages and notifications share."""

from collections.abc import Sequence

from django.utils.translation import gettext as _


def few(names: Sequence[str], most: int = 3) -> str:
    """The first of these, and how many more there are."""
    shown = ", ".join(names[:most])
    more = {"first": shown, "more": f"{len(names) - most:,}"}
    return _("%(first)s and %(more)s more") % more if len(names) > most else shown
