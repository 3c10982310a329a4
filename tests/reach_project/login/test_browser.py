from tests.harness import PASSWORD, events
from tests.reach_project.login.conftest import code, watched_page


def send_password(page, name):
    page.fill("[name=username]", name)
    page.fill("[name=password]", PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_an_approver_sets_up_a_passkey_and_logs_in_with_it(company, erp, ben, browser, settings):
    settings.REACH_BIND_ADDRESS = None
    settings.REACH_PUBLIC_URL = company.web.url.replace("127.0.0.1", "localhost")
    link = company.agent("erp.cancelOrder").call("erp.cancelOrder", {"id": 7})["approval"]["url"]
    page = watched_page(browser)
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    device = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True, "hasUserVerification": True}
    added = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": device | {"isUserVerified": True}})

    def begin():
        page.wait_for_load_state("networkidle")  # A navigation that is still under way would abort the next.
        page.context.clear_cookies()
        page.goto(link)

    begin()
    send_password(page, "ben")
    page.click("text=Add a passkey")
    page.wait_for_load_state()
    page.press("[name=name]", "Enter")
    page.wait_for_url("**/recovery-codes/")
    page.click("text=Continue")
    page.wait_for_url(link)

    begin()
    page.click("text=Log in with a passkey")
    page.wait_for_url(link)

    begin()
    send_password(page, "ben")
    page.click("text=Use a passkey")
    page.wait_for_url(link)
    assert [event["method"] for event in events("staff.logged_in")] == ["password", "webauthn", "webauthn"]
    assert [event["factor"] for event in events("user.factor_added")] == ["webauthn", "recovery_codes"]

    page.goto(settings.REACH_PUBLIC_URL + "/admin/account/confirm/passkey/?next=/admin/account/")
    page.click("text=Use a passkey")
    page.wait_for_url("**/admin/account/")

    begin()
    devtools.send("WebAuthn.setUserVerified", added | {"isUserVerified": False})
    page.click("text=Log in with a passkey")
    page.wait_for_selector("text=The browser gave no passkey")
    assert page.problems == []


def test_with_an_app_in_chinese_the_policy_blocks_nothing_of_ours_and_any_inline_script(company, browser, settings):
    settings.REACH_BIND_ADDRESS = None
    company.staff("ana", "security")
    page = watched_page(browser)
    page.goto(f"{company.web.url}/admin/registry/connector/add/")
    page.click("text=简体中文")
    page.wait_for_selector("html[lang=zh-hans]")
    send_password(page, "ana")
    page.click("a[href$='/app/add/']")
    page.fill("[name=code]", code(page.inner_text("#key")))
    page.keyboard.press("Enter")
    page.click("a.primary")
    page.wait_for_url("**/connector/add/")
    page.click("text=unfold_more")
    page.click("form:has([name=language][value=en]) button")
    page.wait_for_selector("html[lang=en]")
    assert page.url.endswith("/connector/add/") and page.problems == []

    with page.expect_console_message(lambda line: "Content Security Policy" in line.text):
        page.evaluate("document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran=1'}))")
    assert page.evaluate("window.ran") is None
