"""The ledger away from the call path. Each function locks, checks, changes and records in one transaction."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from audit import events, exactjson
from audit.masking import DEFAULT
from gateway.domain import answers
from gateway.domain.answers import Outcome
from gateway.domain.calls import Resubmission
from gateway.domain.states import OPEN, Kind, Status
from gateway.ledger import verdicts
from gateway.ledger.commands import Accept, Command, Count
from gateway.ledger.stored import Stored, encrypt
from gateway.models import Call, Key, Meter
from registry.adapters.base import JSON
from registry.staff import Actor

START_WITHIN = timedelta(hours=1)
KEEP = timedelta(days=7)

# Each connector gets its own share, so that a slow one cannot starve the others. Moving `run_after` keeps other
# workers off these calls for a moment; only `gateway_start` claims them. A workflow is due when its step has ended,
# or the process that ran it has.
PICK = """
UPDATE gateway_call SET run_after = now() + interval '5 seconds'
WHERE id = ANY (ARRAY(
    SELECT due.id FROM registry_connector connector, LATERAL (
        SELECT id FROM gateway_call
        WHERE status = 'queued' AND gateway_call.connector = connector.name AND run_after <= now()
        ORDER BY run_after LIMIT greatest(0, %s - coalesce((%s::jsonb ->> connector.name)::int, 0))
        FOR UPDATE SKIP LOCKED) due
) || ARRAY(
    SELECT id FROM gateway_call workflow
    WHERE status = 'running' AND kind = 'workflow'
      AND coalesce(run_after <= now(), true) AND coalesce(lease_until < now(), true)
      AND NOT EXISTS (SELECT FROM gateway_call step
                      WHERE step.id = workflow.waits_on AND step.status IN ('pending_approval', 'queued', 'running'))
    LIMIT 50 FOR UPDATE SKIP LOCKED))
RETURNING *
"""


class LetterChanged(Exception):
    """A dead letter is no longer as it was when a person chose to resubmit it."""


def commit(command: Command) -> verdicts.Verdict:
    """`Ledger.commit` in the current transaction."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT (gateway_commit(%s::jsonb))[1]", [exactjson.dumps([command]).decode()])
        return verdicts.parse(cursor.fetchone()[0])


def event_fields(call: Call) -> JSON:
    """What all its events say, masked."""
    found: JSON = exactjson.loads(call.facts or "{}")
    return found


def pick(share: int, busy: Mapping[str, int]) -> list[Call]:
    return sorted(Call.objects.raw(PICK, [share, exactjson.dumps(busy).decode()]), key=lambda call: call.id)


@transaction.atomic
def confirm(call_id: UUID | str, *, by: Actor) -> None:
    call = Call.objects.select_for_update().get(pk=call_id, status=Status.PENDING_APPROVAL)
    said = event_fields(call) | {"confirmed": True}
    Call.objects.filter(pk=call.pk).update(facts=exactjson.dumps(said).decode())
    events.record("call.confirmed", actor=by, status=call.status, **said)


def put_off(workflow_id: str, seconds: float) -> None:
    """Once this workflow is parked, no worker takes it up before then."""
    Call.objects.filter(pk=workflow_id).update(run_after=Now() + timedelta(seconds=seconds))


def store(call: Call, stored: Stored) -> None:
    Call.objects.filter(pk=call.pk).update(request=encrypt(call.id, "request", stored))


@transaction.atomic
def release(call_id: UUID | str, approvers: Sequence[str]) -> None:
    call = Call.objects.select_for_update().get(pk=call_id, status=Status.PENDING_APPROVAL)
    Call.objects.filter(pk=call.pk).update(
        status=Status.QUEUED,
        run_after=Now(),
        start_by=Now() + START_WITHIN,
        facts=exactjson.dumps(event_fields(call) | {"approvers": approvers}).decode(),
    )


@transaction.atomic
def end(
    calls: QuerySet[Call], outcome: Outcome, *, by: Actor, kind: str = "", keep_lease: bool = False, **details: Any
) -> list[Call]:
    """End the calls that still match once they are locked. The query must name the states they may be in."""
    ended, rows, now = list(calls.select_for_update().defer("request", "outcome").order_by("pk")), [], timezone.now()
    error = outcome.error and {"code": outcome.error["code"], "message": DEFAULT.text(outcome.error["message"])}
    kind = kind or ("call.refused" if outcome.status == Status.REFUSED else "call.finished")
    for call in ended:
        unknown, by_a_person = outcome.status == Status.UNKNOWN, call.status == Status.UNKNOWN
        Call.objects.filter(pk=call.pk).update(
            status=outcome.status,
            finished_at=now,
            outcome=encrypt(call.id, "outcome", outcome),
            retryable=outcome.retryable,
            unproven=outcome.unproven,
            dead=unknown or (call.background and outcome.status == Status.FAILED and not by_a_person),
            unannounced=unknown or by_a_person or call.background,
            lease=call.lease if keep_lease else None,
            lease_until=None,
        )
        duration_ms = round((now - call.created_at).total_seconds() * 1000)
        said: JSON = event_fields(call) | {"error": error, "duration_ms": duration_ms, **details}
        rows.append(events.build(kind, actor=events.actor_of(by), status=outcome.status, **said))
    if rows:
        events.append(rows)
    return ended


def note_late(call_id: str, outcome: Outcome, event: events.Row) -> Call | None:
    """A write that did take effect must not be offered for another try, whatever a person concluded."""
    if call := Call.objects.select_for_update().filter(pk=call_id).first():
        events.append([event])
        if call.writes and (call.status, outcome.status) == (Status.FAILED, Status.SUCCEEDED):
            message = "A person found that it had no effect, but the system has since confirmed it. Do not repeat it."
            amended = Outcome(Status.FAILED, error=answers.error("upstream_error", message))
            stored = encrypt(call_id, "outcome", amended)
            Call.objects.filter(pk=call_id).update(retryable=False, unproven=True, outcome=stored)
    return call


def take_unannounced(most: int = 200) -> list[Call]:
    """Outcomes that the current transaction must put in the outbox."""
    waiting = Call.objects.filter(unannounced=True).select_for_update(skip_locked=True)
    calls = list(waiting.defer("request", "outcome", "facts").order_by("pk")[:most])
    Call.objects.filter(pk__in=[call.pk for call in calls]).update(unannounced=False)
    return calls


def clear(call: Call, kind: str, *, by: Actor, **details: Any) -> None:
    """Take a failed call, which the caller has locked, off the dead letters."""
    Call.objects.filter(pk=call.pk).update(dead=False, lease=None, lease_until=None)
    events.record(kind, actor=by, status=call.status, **event_fields(call) | details)


def done_since(failed: Call) -> Call | None:
    """An identical write that did, or may do, the work of a failed one: the agent may have tried again with no key."""
    identical = Call.objects.filter(agent_id=failed.agent_id, fingerprint=failed.fingerprint, writes=True)
    may_act = Q(status__in=[*OPEN, Status.SUCCEEDED, Status.UNKNOWN]) | Q(unproven=True)
    later = identical.filter(may_act, id__gt=failed.id)
    unchecked = identical.filter(dead=True, unproven=True, id__lt=failed.id)
    return later.only("pk").order_by("pk").first() or unchecked.only("pk").first()


def rule_out_effect(calls: Collection[Call]) -> None:
    """A person has checked that these failed calls had no effect, so their keys are free again."""
    Call.objects.filter(pk__in=[call.pk for call in calls], unproven=True).update(unproven=False, retryable=True)


def supersede(resubmission: Resubmission, successor: Accept) -> None:
    """Close a dead letter in favour of the call that this transaction admits, to which its keys now lead."""
    # Keys first, then the row, as the agent's own retry takes them.
    keys = Key.objects.filter(call=UUID(resubmission.letter)).values_list("digest", flat=True)
    commit(Count(locks=[*successor.locks, *keys]))
    call = Call.objects.select_for_update().filter(pk=resubmission.letter, dead=True).first()
    if call is None or call.status != resubmission.letter_status or done_since(call):
        raise LetterChanged
    new_id, by = successor.id, resubmission.by
    details: JSON = {"note": resubmission.note, "resubmitted_as": new_id}
    if call.status == Status.UNKNOWN:
        message = f"A person found that it had no effect, and sent it again. Do not repeat it: poll {new_id}."
        outcome = Outcome(Status.FAILED, error=answers.error("upstream_error", message))
        end(Call.objects.filter(pk=call.pk), outcome, by=by, kind="call.resubmitted", **details)
    else:
        clear(call, "call.resubmitted", by=by, **details)
    Call.objects.filter(pk=call.pk).update(resubmitted_as=new_id)
    Key.objects.filter(call=call).update(call=new_id)


def end_overdue() -> None:
    """What a crash or a long queue left behind ends here, or goes to a person."""
    lapsed = Call.objects.filter(status=Status.RUNNING, lease_until__lt=Now()).exclude(kind=Kind.WORKFLOW)
    cause = "The gateway stopped while the call was running."
    # If the process was only slow, its lease still lets it report what really happened.
    unknown = Outcome(Status.UNKNOWN, error=answers.outcome_unknown(cause))
    end(lapsed.filter(writes=True), unknown, by="system", keep_lease=True)
    failed = Outcome(Status.FAILED, error=answers.error("upstream_error", cause, retryable=True))
    end(lapsed.filter(writes=False), failed, by="system")
    expired = Outcome(Status.EXPIRED, error=answers.error("expired", "The call did not start within an hour."))
    end(Call.objects.filter(status=Status.QUEUED, start_by__lte=Now()), expired, by="system")


def lowest_id(moment: datetime) -> UUID:
    """No call made at or after this moment has a lower id."""
    return UUID(int=int(moment.timestamp() * 1000) << 80)


def purge(batch: int = 5000) -> None:
    """Forget calls a week after they end, with their keys. Their events stay, and so does what waits for a person."""
    Meter.objects.filter(ends_at__lt=Now() - timedelta(minutes=5)).delete()
    cut_off = timezone.now() - KEEP
    old = Call.objects.filter(id__lt=lowest_id(cut_off), finished_at__lt=cut_off, dead=False).exclude(status__in=OPEN)
    # A workflow that may yet go on needs its steps, or it would repeat them.
    unfinished = Call.objects.filter(Q(status=Status.RUNNING) | Q(dead=True), kind=Kind.WORKFLOW)
    old = old.exclude(session_id__in=unfinished.values("session_id"))
    # A dead letter needs the later calls like it, or a person could resubmit what the agent has done since.
    letters = Call.objects.filter(dead=True, fingerprint=OuterRef("fingerprint"), id__lt=OuterRef("id"))
    old = old.exclude(Exists(letters))
    while ids := list(old.values_list("pk", flat=True)[:batch]):
        Call.objects.filter(pk__in=ids).only("pk").delete()
