import io
import json
import re
import zipfile
from typing import Annotated, Literal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from pydantic import Field

from gateway.models import Call
from gateway.services import kill_switches
from permissions import services as permissions
from permissions.models import Grant, Role, Session
from reach_project.admin.display import url
from reach_project.admin.forms import Form
from registry import services
from registry.adapters.base import Strict
from registry.models import Agent, Connector, SchemaVersion, Tool
from registry.settings import plain, read
from registry.units import Duration
from tests.harness import events
from tests.reach_project.admin.conftest import submit, untouched
from tests.system import ERP

LISTS = (Connector, Tool, SchemaVersion, Agent, Role, Grant, Session, Call)


def act(client, query, action, **typed):
    """Select all that a filter finds, and answer the action's form."""
    first = {"action": action, "select_across": 1, "index": 0, "_selected_action": 1}
    return client.post(query, untouched(client.post(query, first).context["form"]) | typed, follow=True)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return SimpleUploadedFile("api.zip", buffer.getvalue())


def every_page(world):
    rows = [getattr(world, model._meta.model_name) for model in LISTS]
    edits = [url(row, "edit") for row in (world.connector, world.tool, world.agent, world.role, world.grant)]
    return ["/admin/", "/admin/auth/user/", *map(url, LISTS), *map(url, rows), *edits]


class Plain(Strict):
    type: Literal["plain"]


class Keyed(Strict):
    type: Literal["keyed"]
    size: int = 1


class Pool(Strict):
    idle: Duration = Field(600, description="How long a `connection` may rest.")


class Later(Strict):
    strict: bool = True
    modes: list[str] = ["a"]
    pool: Pool = Pool()
    login: Annotated[Plain | Keyed, Field(discriminator="type")] | None = None
    tables: dict[str, list[int]] = {}


def test_a_model_that_the_admin_has_never_seen_gets_a_form():
    def form(data, stored):
        made = Form(data)
        made.add_settings(Later, stored, [])
        return made

    def saved(data, stored):
        made = form(data, stored)
        assert made.is_valid(), made.errors
        return plain(read(Later, made.settings[Later]))

    typed = {"set-pool.idle": "2h", "set-login": "keyed", "set-login.keyed.size": "3", "set-tables": "t: [1]"}
    stored = saved(typed, {})
    login = {"type": "keyed", "size": 3}
    assert stored == {"strict": False, "modes": [], "pool": {"idle": "2h"}, "login": login, "tables": {"t": [1]}}
    assert saved(untouched(form(None, stored)), stored) == stored
    assert saved(untouched(form(None, {})), {}) == {}
    assert 'placeholder="10min"' in str(form(None, {})["set-pool.idle"])
    assert "set-tables" in form({"set-tables": "a: ["}, {}).errors


def test_saving_an_untouched_form_changes_nothing(company, world, erp, ana):
    auth = {"type": "hmac", "secret": "key", "prefix": "v1 ", "message": "{body}\n"}
    operations = {"ping": {"path": "/ping", "parameters": {"n": "integer"}}}
    company.connector("erp", erp.url, settings={"timeout": "90s"}, auth=auth, operations=operations, context=["X-A"])
    company.tool("erp.cancelOrder", quorum=2, idempotency={"fields": ["id"]}, subjects={"order": "id"})
    rules = {"expires": "2099-01-01", "when": "params.id > 0", "bind": {"id": "session.user"}}
    permissions.save_grant(world.role, ["erp.getOrder"], rules, grant=world.grant, by="operator")
    kill_switches.cancel(Call.objects.filter(status="pending_approval"), by="operator", why="Its connector changed.")
    for row in (world.connector, world.tool, world.agent, world.role, world.grant):
        assert submit(ana, url(row, "edit")).status_code == 302
    assert [event["type"] for event in events(actor="staff:ana")] == ["staff.logged_in"]


def test_a_refusal_is_shown_beside_its_cause_and_nothing_is_saved(world, ana):
    pasted = "sk_live_0123456789abcdef"
    for target, typed, field, words in [
        (url(world.connector, "edit"), {"set-timeout": "soon"}, "set-timeout", "a duration"),
        (
            url(world.connector, "edit"),
            {"set-auth": "bearer", "set-auth.bearer.secret": pasted},
            "set-auth.bearer.secret",
            "never its value",
        ),
        (url(Connector, "add"), {"name": "erp"}, "__all__", "already exists"),
        (url(Agent, "add"), {"name": "helpdesk"}, "__all__", "already exists"),
        (url(Agent, "add"), {"name": "a b"}, "name", "Use letters"),
        (url(Role, "add"), {"name": "a\x00"}, "name", "Null"),
        (url(world.tool, "edit"), {"set-aliases": "getOrder"}, "set-aliases", "already means"),
        (url(world.grant, "edit"), {"set-when": "params.idd > 1"}, "set-when", "no parameter 'idd'"),
        (url(Grant, "add"), {"name": "new", "tools": "erp.getOrdr"}, "tools", "erp.getOrder"),
        (url(Grant, "add"), {"tools": "erp.getOrder"}, "role", "Choose a role"),
    ]:
        page = submit(ana, target, **typed)
        assert words in page.context["form"].errors[field][0]
        assert pasted not in page.text
    assert [event["type"] for event in events(actor="staff:ana")] == ["staff.logged_in"]
    for query in ("path=%00", "tag=%00", "nonsense=1"):
        assert ana.get(f"{url(Tool)}?{query}").status_code == 400
    assert ana.get("/admin/gateway/call/x/change/").status_code == 404


def test_a_zip_is_imported_from_its_main_file_and_a_bad_one_is_refused(ana, system, settings):
    settings.REACH_MAX_DOCUMENT_BYTES = 50_000
    main = json.dumps(ERP | {"paths": {"/orders": {"$ref": "parts/orders.json"}}})
    files = {"api/main.json": main, "api/parts/orders.json": json.dumps(ERP["paths"]["/orders"])}

    def add(document, entry=""):
        return submit(
            ana, url(Connector, "add"), name="erp", document=document, entry=entry, **{"set-base_url": system.url}
        )

    assert "It holds: api/main.json" in add(zipped(files)).text
    assert "outside its folder" in add(zipped({"../main.json": main})).text
    assert "larger than the limit" in add(zipped({"main.json": " " * 60_000})).text
    assert "usual compression" in add(zipped(files, zipfile.ZIP_BZIP2)).text
    assert "cannot be read" in add(SimpleUploadedFile("api.zip", b"not a zip")).text
    assert "is not a Swagger" in add(SimpleUploadedFile("api.yaml", b"a: 1")).text
    assert not Connector.objects.exists()
    assert "1 added" in add(zipped(files), "api/main.json").text
    assert Tool.objects.get().name == "erp.listOrders"


def test_a_secret_is_never_shown_and_does_not_follow_a_changed_destination(company, world, erp, ana):
    company.connector("erp", erp.url, auth={"type": "bearer", "secret": "token"})
    page = url(world.connector, "secrets")
    assert "is not set" in ana.get(url(world.connector)).text
    typed = untouched(ana.get(page).context["form"]) | {"secret-token": "hunter2"}
    assert ana.post(page, typed).status_code == 302
    assert world.client.call("erp.getOrder", {"id": 1})["status"] == "succeeded"

    submit(ana, url(world.connector, "edit"), **{"set-base_url": f"{erp.url}/elsewhere"})
    stale = ana.post(page, typed).text
    assert "destination changed" in stale and "hunter2" not in stale
    assert "not confirmed" in ana.get(url(world.connector)).text
    assert world.client.call("erp.getOrder", {"id": 1})["status"] == "failed"
    assert len(erp.seen) == 1


def test_a_rotated_secret_overlaps_and_a_reload_issues_no_other(world, ana):
    page = url(world.agent, "secret")
    typed = untouched(ana.get(page).context["form"]) | {"overlap": 1}
    shown = ana.post(page, typed)
    assert "no-store" in shown["Cache-Control"]
    assert "was issued since" in ana.post(page, typed).text
    assert all(
        services.authenticate_client("helpdesk", each) for each in (shown.context["secret"], world.client.secret)
    )


def test_a_filtered_selection_is_classified_and_granted_in_one_action(world, ana):
    services.configure_tool(Tool.objects.get(name="erp.refund"), {}, by="operator")
    assert "erp.refund" in ana.get(url(Tool, looks="funds")).text
    act(ana, url(Tool, looks="funds"), "classify", risk="write")
    assert "erp.refund" not in ana.get(url(Tool, looks="funds")).text
    assert "Classified 3 tools" in act(ana, url(Tool, risk="write"), "classify", tag="funds").text
    assert "because of a tag: 1" in act(ana, url(Tool, tag="funds", path="/refunds"), "classify", risk="read").text
    act(ana, url(Tool, method="DELETE"), "grant", name="tight", **{"set-when": "params.id < 5"})
    assert [tool.name for tool in Role.objects.get(name="tight").grants.get().tools.all()] == ["erp.cancelOrder"]
    assert "Grants add up" in act(ana, url(Tool), "grant", role="tight").text

    assert world.client.call("erp.getOrder", {"id": 1}).http == 200
    act(ana, url(Grant, q="getOrder"), "revoke")
    assert world.client.call("erp.getOrder", {"id": 1}).code == "not_granted"


def test_each_button_does_what_it_says(world, ana):
    for row, button, event in [
        (world.call, "cancel", "call.finished"),
        (world.session, "end", "session.ended"),
        (world.agent, "suspend", "agent.suspended"),
        (world.agent, "reinstate", "agent.reinstated"),
        (world.connector, "disable", "connector.disabled"),
        (world.connector, "enable", "connector.enabled"),
        (world.grant, "revoke", "grant.revoked"),
        (world.role, "delete", "role.deleted"),
        (world.agent, "delete", "agent.deleted"),
        (world.connector, "delete", "connector.deleted"),
    ]:
        target = re.search(rf'"({url(row, button)}[^"]*)"', ana.get(url(row)).text)[1]
        assert ana.post(target).status_code == 302
        assert events(event, actor="staff:ana"), button
    assert "cancelled" in ana.get(url(world.call)).text


def test_hostile_text_stays_text(company, world, erp, ana):
    hostile = "\"'><img src=x onerror=alert(1)>`<img src=x>`"
    parameter = {"name": "q", "in": "query", "description": hostile, "schema": {"enum": [hostile]}}
    operation = {"operationId": "cancelOrder", "summary": hostile, "tags": [hostile], "parameters": [parameter]}
    company.connector("erp", erp.url, ERP | {"paths": {"/x": {"get": operation}}}, {"description": hostile})
    services.save_agent("helpdesk", {"description": hostile, "tenants": [hostile]}, by="operator")
    permissions.save_role("helpdesk", hostile, by="operator")
    permissions.save_grant(world.role, ["erp.cancelOrder"], {"scenes": [hostile]}, grant=world.grant, by="operator")
    Session.objects.update(user=hostile)
    Call.objects.update(user=hostile)
    company.staff(hostile)
    pages = {target: ana.get(target).text for target in every_page(world)}
    pages["refusal"] = submit(ana, url(world.grant, "edit"), tools="<img/src=x>").text
    assert [target for target, text in pages.items() if "<img" in text] == []
    assert sum("&lt;img" in text for text in pages.values()) >= 20


@pytest.mark.slow
def test_queries_do_not_grow_with_rows_and_calls_are_never_counted(company, world, erp, ana):
    def queries():
        found = {}
        for target in every_page(world):
            with CaptureQueriesContext(connection) as captured:
                assert ana.get(target).status_code == 200
            found[target] = [query["sql"] for query in captured]
        return found

    queries()  # The first visit also fills caches of the process.
    few = queries()
    for name in ("one", "two"):
        company.connector(name, erp.url, auth={"type": "bearer", "secret": "token"})
        client = company.agent("erp.cancelOrder", f"{name}.getOrder", name=name)
        client.call("erp.cancelOrder", {"id": 1})
        permissions.set_roles(client.agent, Role.objects.all(), by="operator")
        company.grant("helpdesk", f"{name}.refund")
        company.staff(name, "auditors")
    assert {page: len(sql) for page, sql in queries().items()} == {page: len(sql) for page, sql in few.items()}
    counts = [sql for sql in few[url(Call)] if "COUNT(" in sql and "gateway_call" in sql]
    assert all('"dead"' in sql for sql in counts)  # The sidebar's badge, which has an index of its own.
