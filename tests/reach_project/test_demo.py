"""`reach demo` as a newcomer meets it. The tests share one home, so the second sees a later run."""

import re
import sqlite3
import subprocess
from contextlib import closing

import httpx
import pytest

from audit import exactjson
from tests.harness import log_in
from tests.needs import require
from tests.stack import Stack, wait_for

READY = r"(?s)is ready at (http://[\d.:]+).*login: cara"
REFUND = {"method": "POST", "path": "/orders/1002/refunds", "status": 201}
REAL_SETTINGS = {"DATABASE_URL": "not a URL", "BROKER_URL": "not a URL", "REACH_SIGNING_KEY": "not a key"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo():
    with Stack(env=REAL_SETTINGS) as stack:
        yield stack.start(command="demo", ready=READY)


def seen(demo):
    shop = re.search(r"sample shop at (http://[\d.]+:\d+)", demo.log)[1]
    return httpx.get(f"{shop}/seen", trust_env=False).json()


def test_the_demo_makes_seven_calls_in_its_own_home_and_only_the_allowed_reads_reach_the_shop(demo):
    assert re.findall(r"(?m)^  (\w+) +\w+\.\w+ +(\d+)", demo.log) == [
        ("allowed", "200"),
        ("denied", "403"),
        ("held", "202"),
        ("held", "202"),
        ("allowed", "200"),
        ("allowed", "200"),
        ("held", "202"),
    ]
    paths = ["/orders/1002", "/reviews/1", "/customers/2"]
    assert seen(demo) == [{"method": "GET", "path": path, "status": 200} for path in paths]
    assert [path.name for path in demo.home.iterdir()] == ["demo"]
    assert len(demo.log.splitlines()) <= 35


def test_the_printed_curl_lines_work(demo):
    require("curl")
    lines = re.search(r"(?s)another terminal:\n(.*?)\n\n", demo.log)[1]
    out = subprocess.run(["sh", "-ec", lines], env={"PATH": demo.env["PATH"]}, capture_output=True, check=True).stdout
    tools, call = map(exactjson.loads, re.split(rb'(?<=})\s*(?={"id")', out))
    assert "shop.getOrder" in [tool["name"] for tool in tools["results"]]
    assert call["result"] == {"id": 2, "name": "Tomas Okafor", "email": "tomas@example.com"}


def test_the_fooled_agents_page_shows_the_leak_and_the_calls_that_led_to_it(demo, browser):
    link = re.search(r"reject it: (\S+)", demo.log)[1]
    page = log_in(browser, link, "ben", re.search(r"login: ben +password: (\S+)", demo.log)[1])

    text = page.inner_text("body")
    assert all(part in text for part in ("Tomas Okafor", "reviews.getReview", "shop.getCustomer"))
    assert [request for request in seen(demo) if request["method"] != "GET"] == []


def test_an_employee_signs_in_links_her_account_and_the_wiki_sees_her(demo, browser):
    editor = re.search(r"private window: (\S+)", demo.log)[1]
    page = log_in(browser, editor, "cara", re.search(r"login: cara +password: (\S+)", demo.log)[1])
    page.get_by_role("button", name="Allow").click()
    page.wait_for_url("**/me/accounts/wiki/**")
    assert "wiki saw" not in demo.log

    page.get_by_role("button", name="Allow").click()
    page.get_by_role("link", name="Authorize").click()

    page.get_by_text("assistant now acts as you in wiki").wait_for()
    wait_for(lambda: "How we answer complaints" in demo.log, "her drafts")
    assert "wiki saw  GET /drafts as cara.novak" in demo.log


def test_after_a_kill_the_printed_link_and_login_approve_a_refund_and_then_a_delete(demo, browser):
    demo.kill()
    demo.start(command="demo", ready=READY)
    link = re.search(r"Approve the refund: (\S+)", demo.log)[1]
    page = log_in(browser, link, *re.search(r"login: (\S+) +password: (\S+)", demo.log).groups())
    assert REFUND not in seen(demo)

    with page.expect_navigation():
        page.get_by_role("button", name="Approve", exact=True).click()

    audit_log = wait_for(lambda: re.search(r"audit log: (\S+)", demo.log), "the refund")[1]
    assert 'Approved, and run once. The agent got: {"order":1002,"refunded":120' in demo.log
    assert page.goto(audit_log).ok and "shop.refundOrder" in page.content()
    assert [request for request in seen(demo) if request["method"] != "GET"] == [REFUND]

    page.goto(re.search(r"would remove: (\S+)", demo.log)[1])
    assert all(name in page.inner_text("body") for name in ("Jonas Weber", "Priya Nair", "Sofia Rossi"))
    assert "Mara" not in page.content() and "unsubscribe_code" not in page.content()
    file = re.search(r"sqlite:///(\S+)", (demo.home / "demo" / "reach.yaml").read_text())[1]
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT count(*) FROM subscriber").fetchall() == [(6,)]
        page.get_by_role("button", name="Approve", exact=True).click()
        wait_for(lambda: database.execute("SELECT count(*) FROM subscriber").fetchall() == [(3,)], "the delete")
    assert demo.stop() == 0
