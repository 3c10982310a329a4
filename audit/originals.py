"""Checks the encrypted originals against the digests that their events carry."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from django.db import connection

from audit.events import KEPT_DIGITS
from audit.models import Event

EXPIRED = "audit.originals_expired"


class _KeptDigests(msgspec.Struct):
    at: str
    kept_params: str = ""
    kept_result: str = ""


class _Expiry(msgspec.Struct):
    cutoffs: dict[str, str] = {}


_read_kept_digests = msgspec.json.Decoder(_KeptDigests).decode


def cutoffs() -> dict[str, str]:
    """For each kind, the time before which retention has deleted the originals. The events that say so are sealed."""
    latest: dict[str, str] = {}
    for data in Event.objects.filter(type=EXPIRED).values_list("data", flat=True):
        with suppress(ValueError):  # The check of the chain names an altered event.
            for kind, cutoff in msgspec.json.decode(data, type=_Expiry).cutoffs.items():
                latest[kind] = max(cutoff, latest.get(kind, ""))
    return latest


def faults(bodies: Mapping[int, bytes], expired: Mapping[str, str]) -> dict[int, str]:
    """By event id, what is wrong with its originals. `expired` is what `cutoffs` returned."""
    kept_digests = {}
    for pk, body in bodies.items():
        if b'"kept_' in body:
            with suppress(ValueError, RecursionError):
                kept_digests[pk] = _read_kept_digests(body)
    if not kept_digests:
        return {}
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT event_id, kind, left(encode(sha256(blob), 'hex'), %s) FROM audit_original"
            " WHERE kind IN ('params', 'result') AND event_id = ANY(%s::bigint[])",
            [KEPT_DIGITS, list(kept_digests)],
        )
        stored = {(pk, kind): digest for pk, kind, digest in cursor.fetchall()}
    found = {}
    for pk, event in kept_digests.items():
        for kind, recorded in (("params", event.kept_params), ("result", event.kept_result)):
            digest = stored.get((pk, kind))
            if not recorded or digest == recorded:
                continue
            if digest:
                found[pk] = f"had its original {kind} altered"
            elif event.at >= expired.get(kind, ""):
                found[pk] = f"had its original {kind} deleted outside retention"
    return found
