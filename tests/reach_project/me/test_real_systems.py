"""Personal accounts against a real Gitea, between real processes, and through a backup."""

import base64
import json
import time
from copy import copy
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
from django.utils import timezone

from audit import crypto
from permissions.models import LinkedAccount
from registry import services
from tests import gitea
from tests.harness import PASSWORD, at_once, log_in, work
from tests.promises.test_7_secrets_and_personal_data_stay_in import dump
from tests.reach_project.commands import reach
from tests.reach_project.me.conftest import SIGN_IN, link_of
from tests.reach_project.me.people import Browser
from tests.reach_project.me.provider import CLIENT_SECRET
from tests.reach_project.ops.conftest import elsewhere, external, operator  # noqa: F401
from tests.stack import Stack
from tests.system import ERP

pytestmark = pytest.mark.slow


@pytest.fixture
def git():
    with gitea.running("[oauth2]\nINVALIDATE_REFRESH_TOKENS = true\n") as running:
        yield running


def test_two_people_act_as_themselves_in_gitea(web, company, git, employee, browser):
    client_id, secret = git.add_oauth_app(f"{web.url}/me/accounts/git/callback/")
    auth = {"type": "user_oauth2", "client_id": client_id, "secret": "client_secret"}
    auth |= {"authorize_url": f"{git.url}/login/oauth/authorize", "token_url": f"{git.url}/login/oauth/access_token"}
    connector = company.connector("git", git.api_url, git.document(), auth=auth)
    services.set_connector_secret(connector, "client_secret", secret, by="operator")
    company.tool("git.repoGet", cache=60)
    agent = company.agent("git.repoGet", "git.issueCreateIssue", name="coding", settings=SIGN_IN).agent
    git.add_repository(gitea.ADMIN, "shared")
    shared, people = {"owner": gitea.ADMIN, "repo": "shared"}, {}

    for name in ("alice", "bob"):
        git.add_user(name)
        git.add_repository(name, "diary", private=True)
        person = people[name] = employee(name, agent)
        page = log_in(browser, link_of(person, "git.repoGet", shared), name)
        page.get_by_role("button", name="Allow").click()
        page.fill("input[name=user_name]", name)
        page.fill("input[name=password]", gitea.PASSWORD)
        page.keyboard.press("Enter")
        page.click("#authorize-app")
        page.get_by_text("coding now acts as you in git").wait_for()
        issue = shared | {"body": {"title": "The same words"}}
        assert person.client.call("git.issueCreateIssue", issue, idempotency_key="k")["status"] == "succeeded"

    issues = git.api(gitea.ADMIN, "GET", f"/repos/{gitea.ADMIN}/shared/issues")
    assert sorted(issue["user"]["login"] for issue in issues) == ["alice", "bob"]
    for owner, other in (("alice", "bob"), ("bob", "alice")):
        own, stranger, diary = people[owner].client, people[other].client, {"owner": owner, "repo": "diary"}
        assert own.call("git.repoGet", diary, idempotency_key=owner)["result"]["private"] is True
        assert "From the cache" in own.call("git.repoGet", diary)["notices"][0]
        queued = own.call("git.repoGet", diary, mode="async")
        LinkedAccount.objects.update(renew_at=timezone.now())  # Gitea rotates the refresh token each time.
        work()
        assert own.poll(queued)["result"]["private"] is True

        assert stranger.poll(queued).code == "not_found"
        for repeat in ({}, {"idempotency_key": owner}):
            answer = stranger.call("git.repoGet", diary, **repeat)
            assert answer["result"] is None and "HTTP 404" in answer["error"]["message"]


def test_two_processes_refresh_once_and_no_token_is_logged_or_readable(tmp_path, provider):
    (tmp_path / "erp.json").write_text(json.dumps(ERP))
    system = {"type": "rest", "openapi": "erp.json", "base_url": provider.system.url}
    configuration = {
        "connectors": {"erp": system | {"auth": provider.auth}, "crm": system | {"auth": {"type": "user_secret"}}},
        "roles": {"developer": {"grants": [{"tools": ["erp.getOrder", "erp.cancelOrder", "crm.replaceOrder"]}]}},
        "agents": {"coding": {"roles": ["developer"], **SIGN_IN}},
    }
    (tmp_path / "reach.yaml").write_text(json.dumps(configuration))
    environment = {"REACH_SECRET_ERP__CLIENT_SECRET": CLIENT_SECRET, "REACH_LOG_LEVEL": "DEBUG"}

    with (
        Stack(env=environment) as stack,
        httpx.Client(base_url=stack.start().url, trust_env=False, timeout=30) as stack.http,
        Stack(stack.home, environment | {"REACH_PUBLIC_URL": stack.url}) as node,
        httpx.Client(base_url=node.start(command="web").url, trust_env=False, timeout=30) as node.http,
    ):
        stack.run("apply", tmp_path / "reach.yaml")
        stack.run("user", "add", "alice", "--member-of", "engineering", "--password-stdin", input=PASSWORD)
        browser = Browser(stack, "alice")
        alice = SimpleNamespace(browser=browser, client=browser.sign_in("coding"))
        typed = provider.issue("alice")["access_token"]
        alice.browser.allow("/me/accounts/crm/?agent=coding", token=typed)
        provider.lifetime = 1
        back = provider.consent(alice.browser.begin(link_of(alice)), "alice")
        alice.browser.get(back)
        provider.lifetime, provider.pause = 3600, 0.5
        time.sleep(1)

        on_node = copy(alice.client)
        on_node.web = node
        clients = [alice.client, on_node] * 10
        answers = at_once(*(partial(each.call, "erp.getOrder", {"id": n}) for n, each in enumerate(clients)))
        assert [answer["status"] for answer in answers] == ["succeeded"] * 20
        assert len(provider.forms("refresh_token")) == 1

        answers += [alice.client.call("erp.cancelOrder", {"id": 1})]
        answers += [alice.client.poll(alice.client.call("crm.replaceOrder", {"id": 1, "body": {}}, mode="async"), 20)]
        provider.system.script.append((400, {"message": f"The token {typed} may not do that."}))
        answers += [alice.client.call("crm.replaceOrder", {"id": 2, "body": {}})]
        assert [answer["status"] for answer in answers[20:]] == ["pending_approval", "succeeded", "failed"]
        places = {
            "answers": str(answers),
            "page": alice.browser.get("/me/").text,
            "export": stack.run("audit", "export").stdout,
            "database": dump(stack),
            "log": stack.log + node.log + "".join(log.read_text() for log in stack.home.rglob("*.log")),
        }

    assert "account.linked" in places["database"]
    (redeemed,) = provider.forms("authorization_code")
    canaries = [*provider.issued, redeemed["code"], redeemed["code_verifier"], CLIENT_SECRET]
    canaries += [alice.client.token, alice.client.refresh_token]
    leaks = [
        (place, canary)
        for canary in canaries
        for place, text in places.items()
        for spelling in (canary, quote(canary), canary.encode().hex(), base64.b64encode(canary.encode()).decode()[:-4])
        if spelling in text
    ]
    assert leaks == []


def test_a_restore_brings_an_account_back_for_no_agent_until_its_person_agrees(provider, alice, elsewhere, tmp_path):  # noqa: F811
    alice.browser.link(link_of(alice), provider)
    reach("backup", tmp_path / "backup")

    with elsewhere():
        reach("restore", tmp_path / "backup")

        account = LinkedAccount.objects.get()
        assert provider.issued[0].encode() in crypto.decrypt(account.encrypted, account.context)
        assert not account.agents.exists()
