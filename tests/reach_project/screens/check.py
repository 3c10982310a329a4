"""Every page passes axe-core and fits its screen, at two widths, in both themes and in both languages.

`.ci/screens` fetches axe-core and runs this file. Its name keeps it out of `make test`, which needs no network.
"""

import os
from collections import defaultdict
from pathlib import Path

import pytest
from django.contrib import admin
from django.urls import reverse

from approvals.models import Approval
from audit.models import Event, FeedToken
from gateway.models import Call, DeadLetter
from gateway.monitoring import drift
from permissions.models import Grant
from reach_project.admin.display import url
from registry import adapters, services, staff
from registry.models import Connector, Tool
from tests.approvals.conftest import refund
from tests.gateway.monitoring.changing import SHOP, renamed, serve
from tests.gateway.services.test_refusals import BUDGET, MAPPING
from tests.harness import PASSWORD, work
from tests.reach_project.admin import test_rights as rights
from tests.reach_project.admin.conftest import world  # noqa: F401
from tests.reach_project.login.conftest import code
from tests.reach_project.me.conftest import alice, coding, employee, link_of, provider  # noqa: F401
from tests.reach_project.signin.conftest import App
from tests.system import CLOSE

# ruff: noqa: F811
pytestmark = [pytest.mark.timeout(1800), pytest.mark.parametrize("locale", ["en", "zh-CN"])]

SCREENS = {1280: 800, 390: 844}
IBAN = "MT84MALT011000012345MTLCAST001S"
USER = "margarethe.vandenberg@example.com"


class Inspector:
    """Looks at each page that a browser is shown, and keeps what is wrong with it."""

    def __init__(self, browser, web, locale):
        self.page = browser.new_context(base_url=web.url, locale=locale).new_page()
        self.page.add_init_script(path=os.environ["REACH_TEST_AXE"])
        self.page.add_init_script(path=Path(__file__).with_name("probe.js"))
        self.language = {"en": "en", "zh-CN": "zh-hans"}[locale]
        self.problems = defaultdict(list)

    def log_in(self, name):
        self.page.goto("/admin/login/")
        self.page.fill("[name=username]", name)
        self.page.fill("[name=password]", PASSWORD)
        self.press("form:has([name=password]) button.primary")

    def press(self, selector):
        with self.page.expect_navigation():
            self.page.locator(selector).first.dispatch_event("click")

    def visit(self, name, address, status=200):
        answer = self.page.goto(address)
        assert (answer.status, answer.request.redirected_from) == (status, None), address
        self.look(name)

    def look(self, name):
        assert self.page.get_attribute("html", "lang").startswith(self.language), name
        for width, height in SCREENS.items():
            self.page.set_viewport_size({"width": width, "height": height})
            for theme in ("light", "dark"):
                view = f"{name}-{self.language}-{width}-{theme}"
                for problem in self.page.evaluate("theme => probe(theme)", theme):
                    self.problems[problem].append(view)
                if folder := os.environ.get("REACH_TEST_SCREENSHOTS"):
                    self.page.screenshot(path=Path(folder, f"{view}.jpg"), full_page=True)


@pytest.fixture
def inspector(browser, web, locale):
    return Inspector(browser, web, locale)


def assert_fine(inspector):
    lines = [f"{problem}\n    {len(views)} times: {views[:3]}" for problem, views in inspector.problems.items()]
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.fixture
def office(company, erp, world, ben):
    """The rows of the test of rights, and a day's work with names as long as real ones. Sam may open every page."""
    world.more = {name: row for module in rights.MORE if hasattr(module, "rows") for name, row in module.rows().items()}
    sam = company.staff("sam", *staff.GROUPS)
    company.tool("erp.refund", risk="high")
    rules = {"when": "params.body.amount <= 5000", "budget": {"sum": "params.body.amount", "max": 9000, "every": "1d"}}
    session = {"user": USER, "tenant": "north"}
    payer = company.agent("erp.refund", name="accounts_payable", session=session, **rules)
    world.grant = Grant.objects.get(role__name="accounts_payable")
    company.grant("accounts_payable", "erp.updateOrder", "erp.listOrders", hide=["phone"])
    company.grant("helpdesk", "erp.get*", reason="Support reads everything")
    services.save_connector("desk", "todo", {"cards": {"ship": {"choices": ["By air", "By sea"]}}}, {}, by="operator")
    company.grant("accounts_payable", "desk.ship")

    payer.call("erp.listOrders", {"customer_id": "C-1042"})
    payer.call("erp.getOrder", {"id": 1})
    world.card = payer.call("desk.ship", {"event_id": "order-7-late", "title": "Ship order 7 by air?"})
    erp.script += [CLOSE, (400, {"message": f"The account {IBAN} is frozen."})]
    world.unknown = payer.call("erp.updateOrder", {"id": 7, "body": {"note": "Late"}})
    world.failed = refund(payer, 1200, "The parcel was lost.", customer_id=IBAN)
    company.approve(world.failed, ben)
    work()
    held = refund(payer, 900, "The customer was charged twice.", customer_id=IBAN, note="See ticket 4411")
    world.approval = Approval.objects.get(pk=held["id"])
    world.call, world.deadletter = Call.objects.get(pk=world.failed["id"]), DeadLetter(pk=world.failed["id"])
    world.event = Event.objects.get(call_id=world.call.pk, type="call.finished")
    world.sam = sam
    return world


def test_the_inspector_finds_each_kind_of_fault(inspector):
    inspector.page.goto(reverse("account_login"))
    faults = f"""<button class="button"></button> <p style="width: 600px">Wide</p>
        <p style="color: black">Lost in the dark</p> <p style="width: 5rem; overflow-wrap: anywhere">{IBAN}</p>"""
    inspector.page.locator("main").evaluate("(main, html) => main.insertAdjacentHTML('beforeend', html)", faults)
    inspector.look("faulty")
    for fault in ("button-name", "scrolls sideways", "Lost in the dark", f"a word breaks: {IBAN}"):
        assert any(fault in problem for problem in inspector.problems), fault


def test_every_url_of_the_admin(office, inspector):
    inspector.log_in("sam")
    for pattern in rights.named_patterns(admin.site.get_urls()):
        if not rights.WHO[pattern.name] or pattern.name in rights.REDIRECTS:
            continue
        address = rights.address(pattern, office)
        answer = inspector.page.request.get(address)
        assert answer.status in (200, 405), address
        if answer.ok and b"<html" in answer.body():  # The rest are downloads, and answers for scripts.
            inspector.visit(pattern.name, address)
    assert_fine(inspector)


def test_the_admins_pages_that_depend_on_a_row_or_follow_a_button(office, inspector):
    page = inspector.page
    inspector.log_in("sam")
    pages = {
        "approval_closed": url(Approval(pk=office.failed["id"])),
        "approval_card": url(Approval(pk=office.card["id"])),
        "approval_wildcard": url(Approval.objects.get(title__startswith="Wildcard")),
        "dead_letter_unknown": url(DeadLetter(pk=office.unknown["id"])),
        "events_by_call": url(Event, calls="on"),
        "approvals_closed": url(Approval, show="closed"),
        "exposure_of_an_agent": reverse("admin:permissions_access_exposure", query={"agent": "accounts_payable"}),
        "calls_none": url(Call, q="00000000"),
    }
    pages |= {f"connector_{kind}": url(Connector, "add", type=kind) for kind in adapters.types()}
    for name, address in pages.items():
        inspector.visit(name, address)

    page.goto(url(Approval))
    page.check(f"input[value^='{office.approval.pk}']")
    inspector.press("button[value=approve]")
    inspector.look("approvals_ticked")

    page.goto(url(office.grant, "edit"))
    inspector.press("button[name=what_if]")
    inspector.look("grant_what_if")

    page.goto(url(Grant, "add"))
    page.evaluate("document.querySelector('form.reach').noValidate = true")
    inspector.press("form.reach button.primary")
    inspector.look("grant_errors")

    page.goto(url(Grant))
    page.check("#action-toggle")
    page.select_option("[name=action]", "revoke")
    inspector.press("button[name=index]")
    inspector.look("grants_ticked")

    page.goto(url(FeedToken, "add"))
    page.fill("[name=name]", "splunk")
    page.press("[name=name]", "Enter")
    page.wait_for_selector("pre, .copy")
    inspector.look("siem_token_shown")

    page.goto(url(office.agent, "secret"))
    inspector.press("form.reach button.primary")
    inspector.look("agent_secret_shown")
    assert_fine(inspector)


def test_the_pages_of_a_system_in_trouble(company, system, inspector):
    serve(system)
    shop = company.connector("erp", system.url, SHOP, openapi_path="/openapi.json", mapping=MAPPING)
    agent = company.agent("erp.refund", budget=BUDGET)
    system.script.append((200, {"error": f"The account {IBAN} is frozen"}))
    unproven = agent.call("erp.refund", {"body": {"amount": 100}})
    serve(system, renamed("amount", "cents"))
    company.staff("sam", "security")
    inspector.log_in("sam")
    inspector.visit("dead_letters_by_error", url(DeadLetter))
    inspector.visit("dead_letter_error", url(DeadLetter(pk=unproven["id"]), "error"))
    inspector.visit("connector_reimport", url(shop, "reimport"))

    drift.reimport(shop, by="operator")
    inspector.visit("connector_changed", url(shop))
    inspector.visit("connector_review", url(shop, "review"))
    inspector.visit("tool_review", url(Tool.objects.get(name="erp.refund"), "review"))
    assert_fine(inspector)


def test_the_pages_of_login(company, inspector):
    page = inspector.page
    company.staff("sam", "security")
    inspector.visit("login", reverse("account_login"))
    inspector.log_in("nobody")
    inspector.look("login_failed")

    inspector.log_in("sam")
    inspector.visit("home_empty", "/admin/")
    inspector.visit("mfa_activate_totp", reverse("mfa_activate_totp"))
    page.fill("[name=code]", code(page.inner_text("#key")))
    inspector.press("form:has([name=code]) button.primary")
    inspector.look("recovery_codes_new")
    for name in (
        "mfa_index",
        "account_reauthenticate",
        "mfa_reauthenticate",
        "mfa_deactivate_totp",
        "mfa_add_webauthn",
        "mfa_generate_recovery_codes",
    ):
        inspector.visit(name, reverse(name))

    page.context.clear_cookies()
    inspector.log_in("sam")
    assert page.url.endswith(reverse("mfa_authenticate"))
    inspector.look("mfa_authenticate")
    assert_fine(inspector)


def test_the_pages_of_consent_and_of_a_person(company, provider, alice, inspector):
    page, link = inspector.page, link_of(alice)
    inspector.log_in("alice")
    inspector.visit("consent", App(company.web).url())
    inspector.visit("consent_refused", App(company.web, client_id="unknown").url(), 400)
    inspector.visit("me_link", link)
    inspector.visit("me_link_refused", reverse("me_linked", args=["erp"]), 403)
    inspector.visit("me_password", reverse("me_password"))

    alice.browser.link(link, provider)
    company.tool("erp.getOrder", labels=["untrusted"])
    company.tool("erp.refund", confirm="user")
    alice.client.call("erp.getOrder", {"id": 1})
    alice.client.call("erp.refund", {"body": {"amount": 900, "customer_id": IBAN}}, reason="Charged twice.")
    inspector.visit("me", reverse("me"))
    assert IBAN in page.content()
    assert_fine(inspector)
