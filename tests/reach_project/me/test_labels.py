import pytest

from registry import services
from tests.gateway.labels.conftest import TOOLS, fool, send, systems  # noqa: F401
from tests.harness import events, work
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
