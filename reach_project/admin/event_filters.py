"""The audit log's filters as the admin shows them: choices, date pickers and preset periods."""

from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.search import Search, values_of
from gateway.models import STATUSES
from reach_project.admin import event_types

MOST_CHOICES = 5000  # Agents choose the names in their refused calls. With more than this, the name is typed.
PERIODS = {
    "today": _("Today"),
    "yesterday": _("Yesterday"),
    "last_7_days": _("Last 7 days"),
    "this_month": _("This month"),
    "last_month": _("Last month"),
    "this_quarter": _("This quarter"),
    "last_quarter": _("Last quarter"),
    "this_year": _("This year"),
    "last_year": _("Last year"),
}
HINTS = {"actor": "staff:ana", "subject": "customer:42", "value": _("Email, phone, card…")}


def days_of(period: str, today: date) -> tuple[date, date]:
    """A period's first day, and the day after its last."""

    def month(number: int) -> date:
        """The first of a month, where 0 is this year's January."""
        years, index = divmod(number, 12)
        return date(today.year + years, index + 1, 1)

    day, current = timedelta(days=1), today.month - 1
    quarter = current - current % 3
    return {
        "today": (today, today + day),
        "yesterday": (today - day, today),
        "last_7_days": (today - 6 * day, today + day),
        "this_month": (month(current), month(current + 1)),
        "last_month": (month(current - 1), month(current)),
        "this_quarter": (month(quarter), month(quarter + 3)),
        "last_quarter": (month(quarter - 3), month(quarter)),
        "this_year": (month(0), month(12)),
        "last_year": (month(-12), month(0)),
    }[period]


class MomentPicker(forms.MultiWidget):
    """A date, and a time that may stay empty. A browser's own picker for both would fill in the present time."""

    use_fieldset = False

    def __init__(self, field: forms.Field) -> None:
        day = forms.DateInput({"type": "date"}, "%Y-%m-%d")
        hour = forms.TimeInput({"type": "time", "step": 1, "aria-label": _("%s, time of day") % field.label})
        super().__init__({"": day, "time": hour})
        self.field = field

    def id_for_label(self, id_: str) -> str:
        return f"{id_}_0"

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        """One text, as a link has it."""
        return " ".join(filter(None, super().value_from_datadict(data, files, name)))

    def decompress(self, value: str) -> list[Any]:
        try:
            moment = self.field.clean(value)
        except ValidationError:
            moment = None
        if moment is None:
            return [None, None]
        moment = timezone.localtime(moment)
        return [moment.date(), None if moment.time() == time.min else moment.time().isoformat("seconds")]


class EventFilters(Search):
    """A choice only helps to fill a filter: a link may still name any value."""

    period = forms.ChoiceField(label=_("Period"), choices={"": _("By date"), **PERIODS})
    field_order = ["since", "until", "period"]

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        zone = timezone.get_current_timezone_name()
        for name, label in (("since", _("From (%s)")), ("until", _("Before (%s)"))):
            self.fields[name].label = label % zone
            self.fields[name].widget = MomentPicker(self.fields[name])
        for name, hint in HINTS.items():
            self.fields[name].widget.attrs["placeholder"] = hint
        for column in ("agent", "connector", "tool"):
            self._offer(column, {value: value for value in values_of(column, MOST_CHOICES + 1)})
        self._offer("type", {value: event_types.label(value) for value in values_of("type", MOST_CHOICES + 1)})
        self._offer("status", dict(STATUSES))

    def _offer(self, name: str, choices: dict[str, Any]) -> None:
        if len(choices) > MOST_CHOICES:
            return
        if given := self.data.get(name):
            choices.setdefault(given, given)  # Or the next search would drop this filter unasked.
        self.fields[name].widget = forms.Select(choices=[("", _("Any")), *choices.items()])

    def clean(self) -> None:
        """A period becomes its dates, so that a link or an export means the same events next quarter."""
        if period := self.cleaned_data.pop("period", ""):
            for name, day in zip(("since", "until"), days_of(period, timezone.localdate()), strict=True):
                self.cleaned_data[name] = timezone.make_aware(datetime.combine(day, time.min))
        super().clean()
