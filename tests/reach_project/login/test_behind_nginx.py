"""A real gateway behind deploy/nginx.conf, as staff reach it in production."""

import base64
import hashlib
import json

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from bench.servers import Nginx
from tests.harness import PASSWORD
from tests.needs import require
from tests.reach_project.login.conftest import code, watched_page
from tests.reach_project.login.test_browser import send_password
from tests.stack import Stack, free_port


def pin_of(certificate):
    key = x509.load_pem_x509_certificate(certificate.read_bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return base64.b64encode(digest).decode()


def test_staff_log_in_with_a_second_factor_through_nginx_with_tls(browser):
    require("nginx")
    port = free_port()
    with (
        Nginx([port, port]) as proxy,
        Stack(env={"REACH_PUBLIC_URL": proxy.url, "REACH_TRUSTED_PROXIES": "127.0.0.1"}) as stack,
    ):
        stack.port = port
        stack.start(ready=r"is ready at (https?://\S+)")
        stack.run("user", "add", "ana", "--group", "security", "--password-stdin", input=PASSWORD)
        proxy.start()
        # This browser trusts the proxy's own key, and no other.
        trust = f"--ignore-certificate-errors-spki-list={pin_of(proxy.folder / 'certificate.pem')}"
        with browser.browser_type.launch(executable_path=require("chromium"), args=[trust, "--disable-gpu"]) as ours:
            page, answers = watched_page(ours), []
            page.on("response", lambda response: answers.append(response))
            wanted = f"{proxy.url}/admin/permissions/role/add/"

            page.goto(wanted)
            send_password(page, "ana")
            page.click("a[href$='/app/add/']")
            key = page.inner_text("#key")
            page.fill("[name=code]", code(key))
            page.keyboard.press("Enter")
            page.click("a.primary")
            page.wait_for_url(wanted)

            page.context.clear_cookies()
            page.goto(wanted)
            send_password(page, "ana")
            page.fill("[name=code]", code(key, later=30))  # A code counts only once.
            page.keyboard.press("Enter")
            page.wait_for_url(wanted)
            page.fill("[name=name]", "support")
            with page.expect_navigation() as saved:
                page.keyboard.press("Enter")

            assert saved.value.security_details()["protocol"].startswith("TLS 1.")
            assert saved.value.headers["strict-transport-security"] == "max-age=31536000"
            cookies = {each["name"]: (each["secure"], each["httpOnly"]) for each in page.context.cookies()}
            assert cookies["__Host-sessionid"] == cookies["__Host-csrftoken"] == (True, True)
            assert [each.url for each in answers if each.status >= 400 or not each.url.startswith(proxy.url)] == []
            assert page.problems == [] and any(each.url.endswith(".css") for each in answers)

        events = map(json.loads, stack.run("audit", "export", "--actor", "staff:ana").stdout.splitlines())
        steps = [(event["type"], event.get("method")) for event in events if event["type"] != "user.factor_added"]
        assert steps == [("staff.logged_in", "password"), ("staff.logged_in", "totp"), ("role.created", None)]
