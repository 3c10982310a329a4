"""The ledger's SQL, through its commands alone."""

import random
import re
from decimal import Decimal
from pathlib import Path

import pytest
from django.db import connection, transaction
from django.utils import timezone
from msgspec import Raw, structs

from audit import events as audit
from audit import exactjson
from gateway import ledger
from gateway.domain.calls import new_id
from gateway.ledger import verdicts
from gateway.ledger.commands import Accept, Count, Finish, Meter, NewCall, Retry, Start, Verify
from gateway.ledger.transitions import START_WITHIN, commit
from gateway.ledger.verdicts import BreakerOpen, No, Ok, OverLimit, RepeatOf, SessionEnded, Stale, TwinOf
from gateway.models import Call, Key
from gateway.models import Meter as Counted
from permissions.models import Session
from permissions.sessions import open_session
from registry import services
from registry.models import Epoch
from tests.harness import events

SOURCE = (Path(ledger.__file__).parent / "functions.sql").read_text()
DEFINITIONS = """
SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'gateway%'
UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'gateway_call'::regclass
ORDER BY 1
"""
BREAKER = {"failures": 2, "min_calls": 99, "percent": 50, "window": 60, "open_for": 30, "max_open_for": 60, "probes": 1}
BUDGET = Meter("budget:1", Decimal(100), 3600, Decimal(60))


@pytest.fixture
def asker(db):
    """The epoch and the session that a command names."""
    session, _ = open_session(services.save_agent("helpdesk", {}, by="operator"))
    return {"epoch": Epoch.objects.get().value, "session": str(session.pk)}


def accept(asker, status="running", fingerprint=None, key=None, **more):
    names = dict.fromkeys(("agent", "user", "person", "tenant", "connector", "system", "tool", "trace_id"), "erp")
    call = NewCall(agent_id=1, status=status, writes=True, facts="{}", fingerprint=fingerprint, digest="d", **names)
    if status == "queued":
        call = structs.replace(call, start_by=timezone.now() + START_WITHIN)
    if status == "running":
        more |= {"lease": 1, "lease_seconds": 15}
    keys = [{"digest": key, "derived": False}] if key else []
    return Accept(id=new_id(), call=call, keys=keys, event=audit.build("call.started", actor="system"), **asker, **more)


def admitted(asker, *args, **more):
    command = accept(asker, *args, **more)
    assert commit(command) == Ok()
    return command.id


def guard(**more):
    return Raw(exactjson.dumps({"system": "erp", **BREAKER, **more}))


def raw(*commands):
    with connection.cursor() as cursor:
        cursor.execute("SELECT gateway_commit(%s::jsonb)", [exactjson.dumps(commands).decode()])
        return cursor.fetchone()[0]


def test_the_migrations_install_exactly_the_functions_in_the_source_file(db):
    with connection.cursor() as cursor:
        cursor.execute(DEFINITIONS)
        migrated = cursor.fetchall()
        cursor.execute(SOURCE)
        cursor.execute(DEFINITIONS)
        assert cursor.fetchall() == migrated
    functions = [text for (text,) in migrated if text.startswith("CREATE OR REPLACE FUNCTION")]
    assert len(functions) == SOURCE.count("REPLACE FUNCTION")


def test_the_parser_reads_every_fixed_verdict_that_the_sql_returns():
    returned = set(re.findall(r"(?:RETURN|verdict :=) '([^']*[^:'])';", SOURCE))
    assert {verdicts.parse(text) for text in returned - {"ended", "stale"}} == {*No, Ok()}


def test_a_stale_epoch_or_an_ended_session_stores_nothing(asker):
    with pytest.raises(Stale):
        commit(accept(asker | {"epoch": asker["epoch"] - 1}))
    Session.objects.update(ended_at=timezone.now())
    with pytest.raises(SessionEnded):
        commit(accept(asker))

    assert not Call.objects.exists() and not events("call.started")


@pytest.mark.parametrize(("missing", "verdict"), [("epoch", "stale"), ("session", "ended")])
def test_a_command_cannot_skip_the_check_by_naming_no_epoch_or_session(asker, missing, verdict):
    command = exactjson.loads(exactjson.dumps(accept(asker)))
    del command[missing], asker[missing]

    assert raw(command) == [verdict]
    with pytest.raises(TypeError):
        Verify(**asker)


def test_each_command_of_a_batch_gets_its_own_verdict_and_one_sent_again_is_not_done_twice(asker):
    first = accept(asker, fingerprint="a", key="k")
    batch = [first, accept(asker, fingerprint="a", key="k"), accept(asker, fingerprint="b", key="k")]

    assert raw(*batch) == ["ok", f"repeat:{first.id}", "conflict"]
    assert raw(structs.replace(first, again=True)) == ["done"]
    assert Call.objects.count() == len(events("call.started")) == 1


def test_an_identical_held_call_is_a_repeat_unless_each_has_a_key(asker):
    held = admitted(asker, "pending_approval", "a", "one")

    assert commit(accept(asker, "pending_approval", "a")) == RepeatOf(held)
    assert commit(accept(asker, "pending_approval", "a", "two")) == TwinOf(held)
    assert commit(accept(asker, "pending_approval", "b", open_approvals=1)) is No.TOO_MANY_PENDING


def test_meters_are_counted_together_or_not_at_all(db):
    small, large = Meter("tool:1", 1, 60), Meter("agent:1", 2, 60)

    found = [commit(Count(meters=meters)) for meters in ([small, large], [small, large], [large], [large])]

    assert found == [Ok(), OverLimit("tool", 60), Ok(), OverLimit("agent", 60)]


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ({"status": "failed"}, Ok()),
        ({"status": "failed", "unproven": True}, No.OVER_BUDGET),
        ({"status": "unknown"}, No.OVER_BUDGET),
        ({"status": "succeeded"}, No.OVER_BUDGET),
    ],
)
def test_only_a_call_with_no_effect_gives_its_budget_back(asker, ending, verdict):
    commit(Finish(id=admitted(asker, budgets=[BUDGET]), lease=1, **ending))

    assert commit(accept(asker, budgets=[BUDGET])) == verdict


def test_a_queued_call_starts_once_and_only_its_lease_can_retry_or_finish_it(asker):
    call = admitted(asker, "queued")
    starts = [Start(id=call, lease=lease, lease_seconds=15, writes=True, facts="{}", **asker) for lease in (1, 2)]

    assert [commit(start) for start in starts] == [Ok(), No.GONE]
    assert [commit(Retry(id=call, lease=lease, **asker)) for lease in (2, 1)] == [No.GONE, Ok()]
    assert [commit(Finish(id=call, lease=lease, status="failed")) for lease in (2, 1)] == [No.GONE, Ok()]
    assert commit(Finish(id=call, lease=1, status="succeeded")) is No.GONE


def test_the_guard_caps_calls_in_flight_and_opens_after_failures(asker):
    calls = [admitted(asker, guard=guard(concurrency=2)) for _ in range(2)]
    assert commit(accept(asker, guard=guard(concurrency=2))) is No.BUSY

    for call in calls:
        commit(Finish(id=call, lease=1, status="failed", healthy=False, guard=guard()))

    assert commit(accept(asker, guard=guard())) == BreakerOpen(30)


def test_limits_are_exact_among_the_commands_of_one_batch(asker):
    def batch(**more):
        return [text.partition(":")[0] for text in raw(*(accept(asker, **more) for _ in range(3)))]

    assert batch(meters=[Meter("agent:1", 5, 60)]) == ["ok", "ok", "ok"]
    assert batch(meters=[Meter("agent:1", 5, 60)]) == ["ok", "ok", "limit"]
    assert batch(guard=guard(concurrency=6)) == ["ok", "busy", "busy"]
    assert batch(budgets=[BUDGET]) == ["ok", "over_budget", "over_budget"]
    assert batch(challenge="code") == ["ok", "challenge", "challenge"]
    assert batch(status="pending_approval", open_approvals=2) == ["ok", "ok", "too_many_pending"]
    assert Call.objects.count() == len(events("call.started")) == 10


def test_the_breaker_hears_of_a_batch_in_order_and_counts_its_successes(asker):
    def report(*health, **breaker):
        endings = [{"healthy": healthy, "status": "failed", "guard": guard(**breaker)} for healthy in health]
        raw(*[Finish(id=admitted(asker), lease=1, **ending) for ending in endings])
        return commit(accept(asker, guard=guard()))

    assert report(True, True, True, False, True, True, False, True) == Ok()
    assert report(False, min_calls=9, percent=34) == Ok()
    assert report(True, False, min_calls=11, percent=36) == BreakerOpen(30)


def test_a_finish_under_an_old_lease_does_not_hide_the_right_one_in_its_batch(asker):
    call = admitted(asker)

    assert raw(Finish(id=call, lease=7, status="failed"), Finish(id=call, lease=1, status="succeeded")) == [
        "gone",
        "ok",
    ]


def any_accept(chance, asker):
    """Few fingerprints, keys and meters, so that the commands of a batch keep meeting."""
    options = {
        "meters": [Meter(f"agent:{chance.randrange(2)}", chance.choice([3, 99]), 60)],
        "guard": guard(**chance.choice([{}, {"concurrency": 5}])),
        "budgets": [BUDGET, structs.replace(BUDGET, key="budget:2")],
        "challenge": chance.choice("xy"),
        "open_approvals": 2,
        "key": chance.choice("klm"),
    }
    more = {name: value for name, value in options.items() if chance.random() < 0.3}
    if chance.random() < 0.1:
        asker = asker | {"epoch": -1}
    status = chance.choice(["running", "running", "queued", "pending_approval"])
    return accept(asker, status, chance.choice("abcdef"), **more)


def test_a_batch_decides_and_stores_what_its_commands_would_one_by_one(asker):
    def outcome(batches):
        with transaction.atomic():
            found = [verdict for batch in batches for verdict in raw(*batch)]
            stored = [
                set(Call.objects.values_list("id", "status", "reserved")),
                set(Key.objects.values_list("digest", "call")),
                set(Counted.objects.values_list("key", "used")),
                len(events("call.started")),
            ]
            transaction.set_rollback(True)
        return found, stored

    chance = random.Random(1)
    for _ in range(15):
        commands = [any_accept(chance, asker) for _ in range(20)]
        assert outcome([commands]) == outcome([command] for command in commands)
