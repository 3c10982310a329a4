"""A person's own page, and security's page of who is connected."""

import pytest
from django.contrib.sessions.models import Session as Login

from approvals.models import Approval
from permissions import access
from permissions.models import LinkedAccount
from reach_project.admin.display import url
from reach_project.signin.models import Connection
from tests.harness import PASSWORD, events, log_in, work
from tests.reach_project.admin.conftest import browse, submit
from tests.reach_project.me.conftest import link_of

REFUND = {"body": {"amount": 5, "note": "<b>late</b>"}}


@pytest.fixture
def waiting(company, provider, alice):
    """A call of Alice's that waits for her confirmation."""
    alice.browser.link(link_of(alice), provider)
    company.tool("erp.refund", confirm="user")
    return alice.client.call("erp.refund", REFUND)


def test_the_page_needs_a_login_and_shows_only_ones_own(web, alice, bob, waiting):
    assert web.http.get("/me/").headers["location"] == "/admin/login/?next=/me/"
    hers, his = (person.browser.get("/me/").text for person in (alice, bob))

    assert f"{web.url}/mcp" in hers and "Editor" in hers and "Used by coding" in hers
    assert "erp.getOrder" in hers and "refused" in hers and "&lt;b&gt;late" in hers
    assert "erp.refund" not in his and "Used by" not in his and "needs your account" in his


def test_only_the_person_confirms_their_call(web, provider, coding, alice, bob, waiting):
    assert waiting["approval"]["url"] == f"{web.url}/me/#call-{waiting['id']}"
    confirm = f"/me/calls/{waiting['id']}/confirm/"
    assert "no longer waits" in bob.browser.post(confirm).text
    by_name = {"client_id": "coding", "client_secret": coding.secret, "user": "alice", "decision": "confirm"}
    assert web.http.post(f"/v1/calls/{waiting['id']}/confirm", data=by_name).status_code == 404
    assert alice.browser.get(confirm).url.path == "/me/"
    work()
    assert provider.system.seen == []

    assert "Confirmed" in alice.browser.post(confirm).text
    assert "no longer waits" in alice.browser.post(confirm).text
    work()

    assert alice.client.poll(waiting)["result"]["as"] == "alice" and len(provider.system.seen) == 1


def test_a_button_in_an_old_tab_says_that_nothing_was_done_and_leads_back(web, alice):
    browser, button = alice.browser, f"/me/clients/{Connection.objects.get().pk}/disconnect/"
    old = {"csrfmiddlewaretoken": "a" * 64, "decision": "allow", "agent": "coding"}
    for target in (button, alice.client.url()):
        page = browser.http.post(target, data=old, headers={"Origin": web.url}, follow_redirects=True)
        assert page.status_code == 200 and "older than your login" in page.text
        assert browser.http.post(target, data=old, headers={"Origin": "https://other.example"}).status_code == 403

    Login.objects.all().delete()
    login = browser.post(button)
    assert "nothing was done" in login.text
    assert browser.post(str(login.url), username="alice", password=PASSWORD).url.path == "/me/"
    assert Connection.objects.get().session.ended_at is None


def test_a_declined_call_does_not_run(provider, alice, waiting):
    alice.browser.press(alice.browser.get("/me/"), "/decline/")
    work()
    assert alice.client.poll(waiting)["status"] == "rejected" and provider.system.seen == []


def test_a_person_removes_only_their_own_client_and_account(alice, bob, waiting):
    page = alice.browser.get("/me/")
    for button in ("/disconnect/", "/unlink/", "/remove/"):
        bob.browser.press(page, button)
    assert alice.client.call("erp.getOrder", {"id": 1})["status"] == "succeeded"

    alice.browser.press(page, "/disconnect/")

    assert alice.client.call("erp.getOrder", {"id": 1}).http == 401
    assert Approval.objects.get().state == "withdrawn"


def test_a_person_asks_for_a_tool_and_security_grants_it(company, monkeypatch, alice):
    company.agent(name="payroll")
    ask = {"agent": "coding", "tool": "erp__listOrders", "reason": "For the weekly report"}
    assert "may not use" in alice.browser.post("/me/requests/", **ask | {"agent": "payroll"}).text
    slip = alice.browser.post("/me/requests/", **ask | {"tool": "erp.*"})
    assert slip.status_code == 400 and "For the weekly report" in slip.text
    for _ in range(2):
        assert "erp.listOrders" in alice.browser.post("/me/requests/", **ask).text
    monkeypatch.setattr(access, "MOST", 1)
    assert "Too many" in alice.browser.post("/me/requests/", **ask | {"tool": "erp.getFile"}).text

    company.approve({"id": Approval.objects.get().pk}, company.staff("sam", "security"))

    assert "erp.listOrders" in alice.client.tools()


def test_security_cuts_off_a_person_and_then_a_client(company, alice, bob, waiting):
    sam = browse(company.staff("sam", "security"))
    laptop, other = (person.browser.sign_in("coding", client_name="Chat") for person in (alice, bob))
    assert all(name in sam.get(url(Connection)).text for name in ("alice", "bob", "Editor", "Chat"))
    assert "alice" in sam.get(url(LinkedAccount)).text

    submit(sam, url(Connection.objects.get(user=alice.user, client__name="Editor"), "person"))
    assert [client.get("/v1/calls").response.status_code for client in (alice.client, laptop)] == [401, 401]
    assert not LinkedAccount.objects.exists() and alice.browser.get("/me/").url.path == "/admin/login/"
    assert bob.client.tools()

    submit(sam, url(Connection.objects.get(user=bob.user, client__name="Editor"), "client"))
    assert bob.client.get("/v1/tools").http == 401 and other.tools()


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_fits_the_screen_and_works_without_scripts(web, browser, alice, waiting, width):
    screen = {"viewport": {"width": width, "height": 800}, "java_script_enabled": False}
    page = log_in(browser, f"{web.url}/me/", "alice", **screen)
    page.get_by_text("Claude Desktop").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.get_by_role("button", name="Confirm").click()

    assert page.get_by_role("alert").inner_text() == "Confirmed."


def test_the_admin_names_the_redirect_address_and_an_edit_leaves_a_public_client_as_it_is(web, company, provider):
    public = {key: value for key, value in provider.auth.items() if key != "secret"}
    erp, sam = company.connector("erp", provider.system.url, auth=public), browse(company.staff("sam", "security"))
    assert f"{web.url}/me/accounts/erp/callback/" in sam.get(url(erp)).text

    assert submit(sam, url(erp, "edit"), **{"set-description": "Orders"}).status_code == 302

    erp.refresh_from_db()
    assert (erp.settings.description, erp.config.secret_names()) == ("Orders", set())


def test_someone_who_is_not_staff_changes_their_password(alice):
    new = {"new_password1": "another long phrase", "new_password2": "another long phrase"}
    assert "entered incorrectly" in alice.browser.post("/me/password/", old_password="wrong", **new).text

    assert alice.browser.post("/me/password/", old_password=PASSWORD, **new).url.path == "/me/"

    alice.user.refresh_from_db()
    assert alice.user.check_password("another long phrase") and len(events("user.password_changed")) == 1
