"""The filters shared by the admin's list, its export and `reach audit export`, so that all show the same events."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, Literal
from urllib.parse import urlencode
from uuid import UUID

from django import forms
from django.db import connection
from django.db.models import Exists, F, Min, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from audit import chain, digests
from audit.masking import DEFAULT
from audit.models import NOT_INDEXED, PARTLY_INDEXED, Archive, Checkpoint, Event

# The events that tell a call's state. A replay or one approver's vote changes nothing.
CALL_STATES = [
    f"call.{step}" for step in ("refused", "held", "queued", "started", "retried", "finished", "settled", "resubmitted")
]
# A call was made when the earliest of these happened.
_CALL_STARTS = ["call.previewed", *CALL_STATES]

_SAME = ("agent", "user", "tenant", "connector", "tool", "status", "type", "actor")
_COLUMNS = {name: name for name in _SAME} | {"call": "call_id", "session": "session_id", "trace": "trace_id"}
_DIGESTS = re.compile(r"digest:\d{1,16}(\.\d{1,16}){0,2}", re.ASCII)
_RECENT = 2000
_UNINDEXED_TYPES = ("call.started", "call.finished")
# One step of an index for each value, where DISTINCT would read the whole log.
_DISTINCT = """
WITH RECURSIVE found(value) AS (
    SELECT ''::text
    UNION ALL
    SELECT (SELECT min({column}) FROM audit_event WHERE {column} > value AND {indexed})
    FROM found WHERE value IS NOT NULL
)
SELECT value FROM found WHERE value > '' LIMIT %s
"""


class _Moment(forms.DateTimeField):
    default_error_messages = {"invalid": _("Write a date or a time, such as 2027-01-31 or 2027-01-31T09:00+08:00.")}

    def clean(self, value: Any) -> Any:
        moment = super().clean(value)
        if moment and not 1 < moment.year < 9999:
            raise forms.ValidationError(self.error_messages["invalid"])
        return moment


def _spelt(wanted: list[int]) -> str:
    return "digest:" + ".".join(map(str, wanted))


def _shown(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"


def _archived_until() -> datetime | None:
    edge = Checkpoint.objects.filter(last=Archive.objects.order_by("-last").values("last")[:1]).defer("leaves").first()
    if edge and (checkpoint := chain.signed(edge, chain.trusted_keys())):
        return datetime.fromisoformat(checkpoint["at"])
    return None


def made_at(found: list[Event]) -> dict[UUID | None, datetime]:
    """When the calls of these events were made."""
    starts = Event.objects.filter(call_id__in=[event.call_id for event in found], type__in=_CALL_STARTS)
    return dict(starts.values_list("call_id").annotate(Min("at")))


def values_of(column: Literal["agent", "connector", "tool", "type"], most: int) -> list[str]:
    """The first `most` values that the log has in this column, in order. Those of deleted rows are among them."""
    indexed = f"type NOT IN {_UNINDEXED_TYPES}" if column == "type" else "true"
    with connection.cursor() as cursor:
        cursor.execute(_DISTINCT.format(column=column, indexed=indexed), [most])
        found = [value for (value,) in cursor.fetchall()]
    return sorted([*found, *_UNINDEXED_TYPES]) if column == "type" else found


class Search(forms.Form):
    """Personal values are cleaned into digests, so that no URL, event or export repeats what was searched for."""

    since = _Moment(label=_("From"))
    until = _Moment(label=_("Before"))
    agent = forms.CharField(label=_("Agent"))
    user = forms.CharField(label=_("User"))
    tenant = forms.CharField(label=_("Tenant"))
    connector = forms.CharField(label=_("Connector"))
    tool = forms.CharField(label=_("Tool"))
    risk = forms.ChoiceField(
        label=_("Risk"),
        choices=[
            ("", _("Any")),
            ("read", _("read")),
            ("write", _("write")),
            ("high", _("high")),
            ("write,high", _("write or high")),
        ],
    )
    status = forms.CharField(label=_("Status"))
    type = forms.CharField(label=_("Type"))
    actor = forms.CharField(label=_("Actor"))
    subject = forms.CharField(label=_("Subject"))
    value = forms.CharField(label=_("Masked value"))
    call = forms.UUIDField(label=_("Call id"), error_messages={"invalid": _("Enter the whole id, of 36 characters.")})
    session = forms.CharField(label=_("Session id"))
    trace = forms.CharField(label=_("Trace id"))
    calls = forms.BooleanField(label=_("One row per call"))

    def __init__(self, data: Any) -> None:
        super().__init__(data, label_suffix="")
        for field in self.fields.values():
            field.required = False

    def clean_subject(self) -> str:
        text: str = self.cleaned_data["subject"]
        if not text or _DIGESTS.fullmatch(text):
            return text
        name, _colon, identifier = (part.strip() for part in text.partition(":"))
        if not (name and identifier):
            raise forms.ValidationError(_("Write the subject's name and its id, such as customer:42."))
        text = f"{name}:{identifier}"
        return text if DEFAULT.text(text) == text else _spelt(digests.of_subject_search(name, identifier))

    def clean_value(self) -> str:
        text: str = self.cleaned_data["value"]
        if not text or _DIGESTS.fullmatch(text):
            return text
        return _spelt(digests.of_search(text))

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and until <= since:
            self.add_error("until", _("The end is exclusive, so it must be later than the start."))

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value}

    @property
    def query(self) -> str:
        """The filters as a query string; empty when there are none."""
        given = self.given.items()
        return urlencode({name: value.isoformat() if isinstance(value, datetime) else value for name, value in given})

    def events(self, through: int | None = None) -> QuerySet[Event]:
        """With `through`, a call's latest state is the latest up to that seq."""
        found = self._by_columns(through)
        for text in filter(None, (self.given.get("subject"), self.given.get("value"))):
            if _DIGESTS.fullmatch(text):
                wanted = [int(number) for number in text.removeprefix("digest:").split(".")]
            else:
                wanted = digests.of_subject_search(*text.split(":", 1))
            found = found.filter(~Q(digests=[]), digests__overlap=wanted)  # `~Q` lets the partial index be used.
        return found

    def _by_columns(self, through: int | None = None) -> QuerySet[Event]:
        given = self.given
        found = Event.objects.filter(**{column: given[name] for name, column in _COLUMNS.items() if name in given})
        if "risk" in given:
            found = found.filter(risk__in=given["risk"].split(","))
        since = Q(at__gte=given["since"]) if "since" in given else Q()
        until = Q(at__lt=given["until"]) if "until" in given else Q()
        if "calls" not in given:
            return found.filter(since, until)

        same_call = Event.objects.filter(call_id=OuterRef("call_id"))
        later = same_call.filter(type__in=CALL_STATES, pk__gt=OuterRef("pk"))
        if through is not None:
            later = later.filter(seal__seq__lte=through)
        found = found.filter(~Exists(later), since, type__in=CALL_STATES)
        starts = same_call.filter(type__in=_CALL_STARTS)
        if since:
            found = found.filter(~Exists(starts.filter(at__lt=given["since"])))
        if until:
            found = found.filter(Exists(starts.filter(since, until)))
        return found

    def gaps(self) -> list[str]:
        """Why calls that match may not be found. Nothing is counted."""
        given, found = self.given, []
        times = self._by_columns().order_by("-at").values_list("at", flat=True)
        by_digest = "subject" in given or "value" in given
        if "subject" in given and (last := times.filter(NOT_INDEXED).first()):
            text = gettext(
                "Calls up to %s were recorded before ids became searchable. "
                "They are found only where their tool named the subject."
            )
            found.append(text % _shown(last))
        if by_digest and (last := times.filter(PARTLY_INDEXED).first()):
            text = gettext("Some calls in this range, the latest at %s, hold ids or values that are not searchable.")
            found.append(text % _shown(last))
        edge = _archived_until() if by_digest or given.keys() & {"since", "until"} else None
        if edge and given.get("since", edge) <= edge:
            found.append(gettext("Events up to %s are archived, and were not searched.") % _shown(edge))
        return found

    def page(self, size: int, before: Event | None = None) -> list[Event]:
        """The newest matches older than `before`. Nothing is counted or skipped, so every page costs the same."""
        found, everything = self.events(), Event.objects.all()
        if before:
            older = Q(at__lte=before.at) & (Q(at__lt=before.at) | Q(pk__lt=before.pk))
            found, everything = found.filter(older), everything.filter(older)
        given = self.given.keys()
        if not (given & {"subject", "value"} or given >= {"calls", "until"}):
            return list(found.order_by("-at", "-pk")[:size])
        # The planner cannot tell a rare digest from a common one, and would walk the whole log by time for it.
        # The same goes for the calls made in a range long ago.
        # So try the latest events first. If too few match, sort by an expression, so as to avoid that walk.
        edge = everything.order_by("-at").values_list("at", flat=True)[_RECENT : _RECENT + 1].first()
        recent = list(found.filter(at__gte=edge or datetime.min.replace(tzinfo=UTC)).order_by("-at", "-pk")[:size])
        if len(recent) == size or edge is None:
            return recent
        return list(found.order_by((F("at") + timedelta(0)).desc(), "-pk")[:size])
