import json
import shlex
import subprocess

from tests.harness import Client, log_in
from tests.needs import require
from tests.system import ERP


def run_action(page, label):
    page.check("#action-toggle")
    page.select_option("select[name=action]", label=label)
    page.click("button[name=index]")


def test_security_staff_get_from_a_document_to_a_real_call_without_touching_a_file(company, system, browser):
    from registry.models import Agent

    company.staff("ana", "security")
    page = log_in(browser, f"{company.web.url}/admin/", "ana")
    page.set_default_timeout(15_000)
    faults, hosts = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: hosts.add(request.url.split("/admin")[0].split("/static")[0]))

    page.click("text=Add a connector")
    page.fill("[name=name]", "erp")
    upload = {"name": "erp.json", "mimeType": "application/json", "buffer": json.dumps(ERP).encode()}
    page.set_input_files("[name=document]", upload)
    page.get_by_label("Base URL").fill(system.url)
    page.get_by_label("Auth", exact=True).select_option("bearer")
    assert page.is_visible("[name='set-auth.bearer.secret']")
    assert page.is_hidden("[name='set-auth.basic.username']")
    page.click("button:text('Save')")
    assert "7 added" in page.inner_text(".summary")
    assert page.inner_text("tbody tr").split() == ["erp.refund", "funds", "POST", "/refunds"]

    page.click("a:text('Enter secrets')")
    page.get_by_label("token").fill("the-system's-token")
    page.click("button:text('Save')")

    page.click("a:text('Review')")
    run_action(page, "Classify…")
    page.get_by_label("Add a tag").select_option("funds")
    page.click("button:text('Classify')")

    page.click("#nav-sidebar-apps >> text=Tools")
    page.click("#changelist >> text=Filters")
    page.select_option("select[name=method]", "GET")
    page.click("text=Apply Filters")
    page.wait_for_url("**method=GET**")
    run_action(page, "Grant to a role…")
    page.get_by_label("Or a new role").fill("support")
    page.click("button:text('Grant')")

    page.click("a.button:text('Edit')")
    page.get_by_label("Search for a tool to add").fill("refund")
    page.click("button:text('erp.refund')")
    page.click("button:text('Save')")

    page.click("#nav-sidebar-apps >> text=Home")
    page.click("text=Add an agent")
    page.fill("[name=name]", "helpdesk")
    page.get_by_label("support").check()
    page.click("button:text('Save')")
    page.click("a:text('Issue a client secret')")
    page.click("button:text('Issue')")
    secret, curl = page.inner_text("#secret"), shlex.split(page.inner_text("#curl"))
    assert secret not in page.url + str(page.context.cookies())

    printed = subprocess.run([require("curl"), "--noproxy", "*", *curl[1:]], capture_output=True, check=True).stdout
    assert "access_token" in json.loads(printed)
    agent = Client(company.web, Agent.objects.get(), secret)
    assert (agent.call("erp.getOrder", {"id": 7})["status"], system.seen) == ("shadowed", [])
    connector = page.context.new_page()
    connector.goto(f"{company.web.url}/admin/registry/connector/")
    connector.click("#result_list >> text=erp")
    assert f"GET {system.url}/orders/7" in connector.inner_text("section:has(button:text('Go live'))")
    with connector.expect_navigation():
        connector.click("button:text('Go live')")
    assert agent.call("erp.getOrder", {"id": 7})["status"] == "succeeded"
    assert agent.call("erp.refund", {"body": {"amount": 5}})["status"] == "pending_approval"
    assert agent.call("erp.cancelOrder", {"id": 7}).code == "not_granted"
    assert [(seen.path, seen.headers["Authorization"]) for seen in system.seen] == [
        ("/orders/7", "Bearer the-system's-token")
    ]

    page.click("a:text('Done')")
    page.click("button:text('Suspend')")
    page.wait_for_selector("button:text('Reinstate')")
    assert agent.call("erp.getOrder", {"id": 7}).http == 401
    assert (faults, hosts) == ([], {company.web.url})
