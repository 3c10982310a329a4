"""Reads the sealed log once, in order, for whatever is counted from it.

A bookmark follows the seals' sequence, since events' own ids can commit out of order.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import BigIntegerField, Max, QuerySet, Subquery
from django.db.models.functions import Coalesce

from audit.models import Bookmark, Event, Seal

EVENTS_AT_ONCE = 50_000


def position(name: str) -> int:
    return Bookmark.objects.filter(name=name).values_list("seq", flat=True).first() or 0


def first_unread(name: str) -> QuerySet[Seal]:
    """At most one row. The query reads the bookmark each time that it runs."""
    seq = Coalesce(Subquery(Bookmark.objects.filter(name=name).values("seq")), 0, output_field=BigIntegerField())
    return Seal.objects.filter(seq__gt=seq).order_by("seq")[:1]


@contextmanager
def next_events(name: str) -> Iterator[QuerySet[Event]]:
    """The events after the bookmark, which moves past them in the block's transaction."""
    with transaction.atomic():
        mark, _created = Bookmark.objects.select_for_update().get_or_create(name=name)
        seals = Seal.objects.filter(seq__gt=mark.seq).order_by("seq")[:EVENTS_AT_ONCE]
        end = seals.aggregate(end=Max("seq"))["end"]
        if end is None:
            yield Event.objects.none()
        else:
            yield Event.objects.filter(seal__seq__range=(mark.seq + 1, end))
            Bookmark.objects.filter(name=name).update(seq=end)
