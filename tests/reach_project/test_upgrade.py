"""A home that the last release made and used, after `reach migrate`. These tests share it, and run in order."""

import json
import re
from types import SimpleNamespace

import httpx
import pytest

from tests.harness import PASSWORD, Client
from tests.stack import Stack, wait_for
from tests.system import CLOSE, ERP, System

pytestmark = pytest.mark.slow

FILE = """
connectors:
  erp: {openapi: erp.json, base_url: URL}
roles:
  support:
    grants:
      - tools: [erp.cancelOrder, erp.updateOrder, erp.replaceOrder, erp.refund]
      - {tools: [erp.getOrder], when: params.id < 5}
      - {tools: [erp.listOrders], when: params.customer_id != 7}
  lead:
    grants:
      - {tools: ["erp.get*"], reason: Migration}
agents:
  helpdesk: {roles: [support, lead]}
"""
CORRECTED = FILE.replace("!= 7", "!= '7'")
APPROVE = """
from django.contrib.auth.models import User
from approvals import services
from approvals.models import Approval
approval = Approval.objects.get(state="open", kind={kind!r})
for person in User.objects.filter(username__in={names!r}):
    services.approve(approval.pk, by=person, digest=approval.digest)
"""
NARROW = """
from permissions import services
from permissions.models import Grant
services.narrow(Grant.objects.get(role__name="lead"), ["erp.getOrder"], by="staff:ana")
"""
RENEW = """
from permissions import signing
from permissions.models import Grant
signing.WILDCARD.renew(Grant.objects.get(role__name="lead"), by="staff:ana")
"""
SCHEMA = """
WITH ours AS (SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'),
     relations AS (SELECT oid, relkind, reloptions FROM pg_class WHERE relnamespace IN (SELECT oid FROM ours))
SELECT concat_ws(' ', 'relation', oid::regclass, relkind, reloptions) FROM relations
UNION ALL SELECT concat_ws(' ', 'column', attrelid::regclass, attname, format_type(atttypid, atttypmod), attnotnull,
                           attidentity, attcollation::regcollation, pg_get_expr(adbin, adrelid))
          FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
          WHERE attrelid IN (SELECT oid FROM relations) AND attnum > 0 AND NOT attisdropped
UNION ALL SELECT concat_ws(' ', 'constraint', conrelid::regclass, conname, pg_get_constraintdef(oid))
          FROM pg_constraint WHERE connamespace IN (SELECT oid FROM ours)
UNION ALL SELECT 'index ' || pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid IN (SELECT oid FROM relations)
UNION ALL SELECT 'function ' || pg_get_functiondef(oid)
          FROM pg_proc WHERE pronamespace IN (SELECT oid FROM ours) AND prokind IN ('f', 'p')
UNION ALL SELECT concat_ws(' ', 'trigger', tgenabled, pg_get_triggerdef(oid)) FROM pg_trigger WHERE NOT tgisinternal
"""
UPDATE = {"id": 2, "body": {"note": "Leave it at the door"}}


def shell(stack, code):
    return stack.run("shell", "--no-imports", "-c", code).stdout


def apply(home, text, *options, check=True):
    (home.stack.folder / "reach.yaml").write_text(text.replace("URL", home.system.url))
    return home.stack.run("apply", home.stack.folder / "reach.yaml", *options, check=check)


def requests_since(home, count):
    return [(seen.method, seen.path) for seen in home.system.seen[count:]]


def use_the_release(home):
    stack = home.stack
    (stack.folder / "erp.json").write_text(json.dumps(ERP))
    for name in ("ana", "sam"):
        stack.run("user", "add", name, "--group", "security", "approvers", "--password-stdin", input=PASSWORD)
    apply(home, FILE)
    shell(stack, APPROVE.format(kind="wildcard", names=["ana", "sam"]) + NARROW)
    secret = stack.run("agent", "secret", "helpdesk").stdout.strip()
    home.http.base_url = stack.start().url
    agent = home.agent = Client(home, SimpleNamespace(name="helpdesk"), secret)

    home.held = agent.call("erp.cancelOrder", {"id": 1})
    home.system.script += [CLOSE, {"replaced": 3}]
    home.unknown = agent.call("erp.updateOrder", UPDATE)
    home.keyed = agent.call("erp.replaceOrder", {"id": 3, "body": {}}, idempotency_key="once")
    statuses = [call["status"] for call in (home.held, home.unknown, home.keyed)]
    assert statuses == ["pending_approval", "unknown", "succeeded"]
    assert agent.call("erp.listOrders", {"customer_id": "7"}).http == 200  # Its condition did nothing.
    stack.stop()


@pytest.fixture(scope="module")
def home(released):
    system = System()
    with Stack() as stack, httpx.Client(timeout=60, trust_env=False) as http:
        home, current = SimpleNamespace(stack=stack, system=system, http=http), stack.env
        stack.env = current | {"PYTHONPATH": str(released)}
        use_the_release(home)
        stack.env = current
        stack.run("migrate")
        stack.start()
        yield home
    system.stop()


def test_a_fresh_database_has_the_same_tables_functions_and_triggers(home):
    dump = f"""
import json
from django.db import connection
print(json.dumps(sorted(line for (line,) in connection.cursor().execute({SCHEMA!r}))))
"""
    with Stack() as other:
        fresh = json.loads(shell(other, dump))
    assert {line.split()[0] for line in fresh} == {"relation", "column", "constraint", "index", "function", "trigger"}
    differing = set(json.loads(shell(home.stack, dump))).symmetric_difference(fresh)
    # The broker makes its queue's tables with the first message, which the fresh one has not had.
    assert [line for line in sorted(differing) if not re.search(r"pgmq\.\w*_celery", line)] == []


def test_a_keyed_call_and_an_unknown_one_are_not_sent_again(home):
    agent, sent = home.agent, len(home.system.seen)
    keyed = agent.call("erp.replaceOrder", {"id": 3, "body": {}}, idempotency_key="once")
    other = agent.call("erp.replaceOrder", {"id": 4, "body": {}}, idempotency_key="once")
    unknown = agent.call("erp.updateOrder", UPDATE)

    assert (keyed["id"], keyed["result"], other.code) == (home.keyed["id"], {"replaced": 3}, "idempotency_conflict")
    assert (unknown["id"], unknown["status"]) == (home.unknown["id"], "unknown")
    assert requests_since(home, sent) == []


def test_a_held_call_still_waits_and_runs_once_when_it_is_approved(home):
    sent = len(home.system.seen)
    assert home.agent.poll(home.held)["status"] == "pending_approval"
    shell(home.stack, APPROVE.format(kind="call", names=["ana"]))

    wait_for(lambda: home.agent.poll(home.held, wait=5)["status"] == "succeeded", "the call to run")
    assert requests_since(home, sent) == [("DELETE", "/orders/1")]


def test_a_refused_rule_allows_nothing_a_flagged_tool_is_held_and_a_pair_keeps_its_effect(home):
    agent, sent = home.agent, len(home.system.seen)
    assert agent.call("erp.listOrders", {"customer_id": "8"}).code == "not_granted"
    assert agent.call("erp.refund", {"body": {"amount": 5}})["status"] == "pending_approval"
    agent.call("erp.getOrder", {"id": 9})
    assert requests_since(home, sent) == [("GET", "/orders/9")]


def test_the_doctor_and_the_home_page_list_all_three(home):
    page = shell(
        home.stack,
        """
from django.contrib import admin
from django.contrib.auth.models import User
from django.test import RequestFactory
request = RequestFactory().get("/admin/")
request.user = User.objects.get(username="ana")
print(admin.site.index(request).rendered_content)
""",
    )
    for text in (page, home.stack.run("doctor", "--wait", 0, check=False).stdout):
        assert "allows nothing until it is corrected: roles.support.grants.#3.when" in text
        assert "grant #4 of lead allows helpdesk to call erp.getOrder without the when of grant #2" in text
        assert ": erp.refund." in text
    home.stack.run("audit", "verify")


def test_apply_keeps_the_mark_until_either_grant_changes(home):
    assert "roles.support.grants.2.when" in apply(home, FILE, check=False).stderr
    assert "role lead" not in apply(home, CORRECTED).stdout
    assert "overrides: true" in home.stack.run("export").stdout
    for changed in (CORRECTED.replace("< 5", "< 4"), CORRECTED.replace("Migration", "Moving")):
        assert "roles.lead.grants.0 allows helpdesk to call erp.getOrder" in apply(home, changed, check=False).stderr


def test_a_wildcard_that_confirms_its_mark_stays_signed_and_stays_narrow(home):
    sent = len(home.system.seen)
    confirmed = apply(home, CORRECTED.replace("reason:", "overrides: true, reason:"))
    assert confirmed.stdout == "" and "by the upgrade" not in confirmed.stderr
    home.agent.call("erp.getOrder", {"id": 8})

    shell(home.stack, RENEW + APPROVE.format(kind="wildcard", names=["ana", "sam"]))
    home.agent.call("erp.getOrder", {"id": 9})
    home.agent.call("erp.getFile", {"name": "a"})
    assert requests_since(home, sent) == [("GET", "/orders/8"), ("GET", "/orders/9")]
