"""What the last release stored for a verified user, whose calls it knew only by name."""

import json
from types import SimpleNamespace

import httpx
import pytest

from tests.harness import PASSWORD, Client
from tests.reach_project.test_upgrade import APPROVE, shell
from tests.stack import Stack
from tests.system import CLOSE, ERP

pytestmark = pytest.mark.slow


def test_a_verified_users_calls_keys_and_approvals_outlive_the_upgrade(released, provider, system):
    agents = {"helpdesk": {"roles": ["all"], "user": "verified", "identity_provider": provider.settings}}
    tools = ["erp.replaceOrder", "erp.updateOrder", "erp.cancelOrder"]
    file = {"connectors": {"erp": {"openapi": "erp.json", "base_url": system.url}}, "agents": agents}
    keyed, update = ("erp.replaceOrder", {"id": 3, "body": {}}), ("erp.updateOrder", {"id": 2, "body": {}})
    with Stack() as stack, httpx.Client(timeout=60, trust_env=False) as http:
        current, stack.env = stack.env, stack.env | {"PYTHONPATH": str(released)}
        (stack.folder / "erp.json").write_text(json.dumps(ERP))
        (stack.folder / "reach.yaml").write_text(json.dumps(file | {"roles": {"all": {"grants": [{"tools": tools}]}}}))
        stack.run("apply", stack.folder / "reach.yaml")
        stack.run("user", "add", "ana", "--group", "approvers", "--email", "a@x.io", "--password-stdin", input=PASSWORD)
        secret = stack.run("agent", "secret", "helpdesk").stdout.strip()

        def session():
            http.base_url = stack.start().url
            web, agent = SimpleNamespace(http=http), SimpleNamespace(name="helpdesk")
            return Client(web, agent, secret, **provider.session(email="ben@example.com"))

        before = session()
        system.script += [{"replaced": 3}, CLOSE]
        done, unknown = before.call(*keyed, idempotency_key="once"), before.call(*update)
        held = before.call("erp.cancelOrder", {"id": 1})
        stack.stop()
        stack.env = current
        stack.run("migrate")

        after = session()
        assert after.call(*keyed, idempotency_key="once")["id"] == done["id"]
        assert after.call(*update)["id"] == unknown["id"]
        shell(stack, APPROVE.format(kind="call", names=["ana"]))
        assert after.poll(held, wait=20)["status"] == "succeeded"
        assert [seen.method for seen in system.seen] == ["PUT", "PATCH", "DELETE"]
