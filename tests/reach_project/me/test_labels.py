import pytest

from reach_project.admin.display import url
from registry import services
from tests.gateway.labels.conftest import TOOLS, fool, read, send, systems  # noqa: F401
from tests.harness import events, work
from tests.permissions.signers import sign, waiting
from tests.reach_project.admin.conftest import browse
from tests.reach_project.me.conftest import SIGN_IN

HELD = "pending_approval"


@pytest.fixture
def out(systems):  # noqa: F811
    return systems.out


@pytest.fixture
def coding(company, out):
    return company.agent(*TOOLS, name="coding", settings=SIGN_IN)


def test_a_person_confirms_their_own_hold_and_sees_why(alice, out):
    held = send(fool(alice.client))
    page = alice.browser.get(held["approval"]["url"])
    assert "this call can reach outsiders" in page.text and "web.getOrder" in page.text

    alice.browser.press(page, "confirm")
    work()
    second = send(alice.client, "two")
    assert (len(out.seen), second["status"]) == (1, HELD)

    alice.browser.post(f"/me/calls/{second['id']}/confirm/", clear_labels="on")
    work()
    assert (send(alice.client, "three")["status"], len(out.seen)) == ("succeeded", 3)


def test_a_person_is_told_that_a_call_carries_a_credential(alice, systems):  # noqa: F811
    systems.erp.reply = lambda seen: {"password": "tulip7harbour9"}
    read(alice.client, "erp.getOrder")
    page = alice.browser.get(send(alice.client, "tulip7harbour9")["approval"]["url"]).text
    waiting_call = page.partition('id="call-')[2].partition("</article>")[0]
    assert "contains a password, key or token" in waiting_call and "erp.getOrder" in waiting_call


def test_labels_outlast_a_sign_in_and_only_their_person_clears_them(alice, bob, out):
    fool(alice.client).refresh()
    assert send(alice.client, "refreshed")["status"] == HELD
    alice.browser.press(alice.browser.get("/me/"), "disconnect")
    again = alice.browser.sign_in("coding")
    assert send(again, "signed in again")["status"] == HELD
    assert send(bob.client)["status"] == "succeeded"
    assert send(alice.browser.sign_in("coding", client_name="Another editor"))["status"] == "succeeded"

    page = alice.browser.get("/me/")
    assert "nothing to clear" in bob.browser.press(page, "clear").text
    assert send(again, "not cleared")["status"] == HELD
    assert "What your agents have read" not in alice.browser.press(page, "clear").text
    assert send(again, "cleared")["status"] == "succeeded"
    assert [(each["user"], each["labels"]) for each in events("session.labels_cleared")] == [
        ("alice", ["private", "untrusted"])
    ]


def test_staff_can_send_such_holds_to_the_approvers(company, alice, out, ben):
    services.save_agent("coding", {"sign_in": SIGN_IN["sign_in"] | {"label_holds": "approvers"}}, by="operator")
    held = send(fool(alice.client))
    assert "no longer waits for you" in alice.browser.post(f"/me/calls/{held['id']}/confirm/").text
    company.approve(held, ben)
    work()
    assert len(out.seen) == 1


def test_a_lookup_that_is_put_off_lets_nobody_confirm_past_a_budget(company, alice, out, ben):
    company.grant("coding", "out.replaceOrder", budget={"max": 1, "every": "1d", "per": "user"}, overrides=True)
    require = {"tool": "out.getOrder", "params": {"id": "params.id"}, "when": "result.damaged"}
    company.grant("coding", "out.replaceOrder", require=require, overrides=True)
    out.reply = lambda seen: {"damaged": False}

    def order(number):
        return alice.client.call("out.replaceOrder", {"id": number, "body": {"note": "Ana"}})

    def orders():
        work()
        return [seen.path for seen in out.seen if seen.method == "PUT"]

    assert order(1)["status"] == "succeeded"
    fool(alice.client)
    held = order(2)
    alice.browser.post(f"/me/calls/{held['id']}/confirm/")
    assert orders() == ["/orders/1"]
    company.approve(held, ben)
    assert orders() == ["/orders/1", "/orders/2"]


def test_holds_return_from_the_approvers_to_the_user_only_with_two_signatures(company, alice, out):
    sue, sam = company.staff("sue", "security"), company.staff("sam", "security")
    services.save_agent("coding", {"sign_in": SIGN_IN["sign_in"] | {"label_holds": "approvers"}}, by=sue)
    fool(alice.client)

    def user_decides(client, note):
        return "/me/" in send(client, note)["approval"]["url"]

    agent = services.save_agent("coding", SIGN_IN, by=sue)
    assert not user_decides(alice.client, "one")
    assert "waits for two signatures" in browse(sue).get(url(agent)).text
    assert "confirm such calls themselves" in browse(sam).get(url(waiting("label_holds")[0])).text

    services.save_agent("coding", {}, by=sue)
    assert waiting("label_holds") == []
    services.save_agent("coding", SIGN_IN, by=sue)
    again = alice.browser.sign_in("coding")
    sign(sue, kind="label_holds")
    assert not user_decides(again, "two")
    sign(sam, kind="label_holds")
    assert user_decides(again, "three")
    services.save_agent("coding", SIGN_IN | {"description": "Edited."}, by=sue)
    assert user_decides(again, "four")


def test_the_operator_gives_holds_back_to_the_user_at_once(company, alice, out):
    sue = company.staff("sue", "security")
    services.save_agent("coding", {"sign_in": SIGN_IN["sign_in"] | {"label_holds": "approvers"}}, by=sue)
    services.save_agent("coding", SIGN_IN, by=sue)
    services.save_agent("coding", SIGN_IN, by="operator")
    assert ("/me/" in send(fool(alice.client))["approval"]["url"], waiting("label_holds")) == (True, [])
