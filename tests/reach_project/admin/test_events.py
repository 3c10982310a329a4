import json
import re

import pytest
from django.contrib.auth.models import Permission, User
from django.urls import reverse

from audit import conf, services
from audit.models import Event, FeedToken
from reach_project.admin import events
from tests.audit.conftest import _files, call, person  # noqa: F401

pytestmark = pytest.mark.django_db

LIST, EXPORT, TIMELINE = (f"/admin/audit/event/{page}" for page in ("", "export/", "timeline/"))


@pytest.fixture
def auditor(client):
    client.force_login(person("ana", "view_event", "export_event"))
    return client


def page_of(call_id):
    return reverse("admin:audit_event_change", args=[Event.objects.filter(call_id=call_id).latest("pk").pk])


def test_each_page_needs_its_permission(client):
    pages = [LIST, EXPORT, TIMELINE + "?trace=x", page_of(call()), reverse("admin:audit_feedtoken_add")]
    assert {client.get(page).status_code for page in pages} == {302}
    client.force_login(person("nobody"))
    assert {client.get(page).status_code for page in pages} == {403}
    client.force_login(person("viewer", "view_event"))
    assert [client.get(page).status_code for page in pages] == [200, 403, 200, 200, 403]


def test_paging_shows_each_event_once_and_counts_nothing(auditor, monkeypatch, django_assert_max_num_queries):
    monkeypatch.setattr(events, "PAGE", 4)
    for _ in range(5):
        call()
    seen, older = [], ""
    while older is not None:
        with django_assert_max_num_queries(30) as queries:
            page = auditor.get(LIST, {"agent": "helpdesk", "before": older})
        assert not any("COUNT(" in query["sql"] and "audit_event" in query["sql"] for query in queries)
        seen, older = seen + page.context["events"], page.context["older"]
    assert seen == list(Event.objects.filter(agent="helpdesk").order_by("-pk"))
    assert re.search(r"\d\d:\d\d:\d\d UTC", page.text)


def test_a_searched_value_never_stands_in_a_url_and_the_export_is_that_view(auditor):
    call()
    wanted = call({"email": "ana@example.com"})
    url = auditor.post(LIST, {"value": "ana@example.com", "calls": "on"}).url
    assert "example" not in url
    page = auditor.get(url)
    assert [event.call_id for event in page.context["events"]] == [wanted]
    download = auditor.get(f"{EXPORT}?{page.context['query']}")
    assert [json.loads(line)["call_id"] for line in download.getvalue().splitlines()] == [str(wanted)]
    assert Event.objects.get(type="audit.exported").actor == "staff:ana"


def test_a_bad_filter_shows_and_exports_nothing(auditor):
    call()
    page = auditor.get(EXPORT, {"since": "soon", "call": "x", "agent": "\0"}, follow=True)
    assert "Write a date" in page.text
    assert page.context["events"] == []
    assert auditor.get(LIST, {"before": "9" * 30}).status_code == auditor.get(LIST + "x/change/").status_code == 404
    assert "No event has this id" in auditor.get(TIMELINE, {"call": "x"}).text


def test_text_from_agents_stays_text(auditor):
    bad = "<img src=x>"
    call_id = call({bad: bad}, reason=bad, user=bad, tool=bad, trace_id=bad)
    for page in (LIST, page_of(call_id), f"{TIMELINE}?trace={bad}"):
        text = auditor.get(page).text
        assert bad not in text
        assert "&lt;img src=x&gt;" in text


def test_a_timeline_goes_step_by_step(auditor, monkeypatch):
    monkeypatch.setattr(events, "STEPS", 3)
    call(session_id="s"), call(), call(session_id="s", status="failed")
    first = auditor.get(TIMELINE, {"session": "s"}).context
    rest = auditor.get(TIMELINE, {"session": "s", "after": first["later"]}).context
    statuses = [step["event"].status for step in first["steps"] + rest["steps"]]
    assert statuses == ["running", "succeeded", "running", "failed"]


def test_the_event_page_links_to_explain_only_for_those_who_may_open_it(client):
    started = Event.objects.filter(call_id=call()).earliest("pk")
    page, why = f"{LIST}{started.pk}/change/", f'href="/admin/permissions/explanation/?event={started.pk}">Why?<'
    client.force_login(person("ana", "view_event"))
    assert why not in client.get(page).text
    User.objects.get(username="ana").user_permissions.add(Permission.objects.get(codename="view_explanation"))
    assert why in client.get(page).text


def test_a_revealer_sees_the_originals_after_stating_a_reason_and_that_is_an_event(client, monkeypatch):
    monkeypatch.setattr(conf, "RESULT_BYTES", 40)
    call_id = call({"email": "ana@example.com"}, result={"receipt": "R-77", "rest": "x" * 99 + "END"})
    page = page_of(call_id)
    client.force_login(person("rita", "view_event", "reveal_event"))
    assert "ana@example.com" not in client.get(page).text + client.post(page, {"reason": " "}).text
    shown = client.post(page, {"reason": "Complaint from ana@example.com"})
    assert "ana@example.com" in shown.text and "R-77" in shown.text and "xEND" not in shown.text
    assert "no-store" in shown["Cache-Control"]
    event = Event.objects.get(type="audit.revealed")
    assert (event.actor, event.call_id, event.details["reason"]) == ("staff:rita", call_id, "Complaint from [email]")


def test_a_superuser_is_no_revealer(client):
    client.force_login(User.objects.create_superuser("root"))
    assert client.post(page_of(call()), {"reason": "curious"}).status_code == 403


def test_a_wrong_key_is_an_error_on_the_page(client, settings):
    page = page_of(call())
    client.force_login(person("rita", "view_event", "reveal_event"))
    settings.REACH_ENCRYPTION_KEYS = [b"n" * 32]
    assert "not in REACH_ENCRYPTION_KEYS" in client.post(page, {"reason": "why"}).text


def test_logins_are_events_and_a_typed_name_is_kept_only_if_it_is_an_account(client):
    person("ana")
    for name, password in (("hunter2", "x"), ("ana", "x"), ("ana", "correct horse")):
        client.post(reverse("admin:login"), {"username": name, "password": password})
    client.post(reverse("admin:logout"))
    assert [(event.type, event.actor, event.details.get("name")) for event in Event.objects.order_by("pk")] == [
        ("staff.login_failed", "system", None),
        ("staff.login_failed", "system", "ana"),
        ("staff.logged_in", "staff:ana", None),
        ("staff.logged_out", "staff:ana", None),
    ]


def test_a_siem_token_is_shown_once_and_stops_working_when_deleted(client):
    client.force_login(person("sam", "add_feedtoken", "view_feedtoken", "delete_feedtoken"))
    token = client.post(reverse("admin:audit_feedtoken_add"), {"name": "splunk"}).context["token"]
    stored, headers = FeedToken.objects.get(), {"Authorization": f"Bearer {token}"}
    assert stored.digest == services.token_digest(token)
    assert "already exists" in client.post(reverse("admin:audit_feedtoken_add"), {"name": "splunk"}).text
    assert client.get("/audit/feed", headers=headers).status_code == 200
    assert "splunk" in client.get(reverse("admin:audit_feedtoken_changelist")).text
    client.post(reverse("admin:audit_feedtoken_delete", args=[stored.pk]), {"post": "yes"})
    assert client.get("/audit/feed", headers=headers).status_code == 401
    assert Event.objects.filter(type__startswith="siem_token.").count() == 2


def test_siem_tokens_are_deleted_together_only_after_a_confirmation(client):
    client.force_login(person("sam", "view_feedtoken", "delete_feedtoken"))
    for name in ("splunk", "elastic", "kept"):
        services.issue_token(name, by="operator")
    ticked = [token.pk for token in FeedToken.objects.exclude(name="kept")]
    target = reverse("admin:audit_feedtoken_changelist")

    page = client.post(target, {"action": "delete_selected", "index": 0, "_selected_action": ticked})
    assert "splunk" in page.text and FeedToken.objects.count() == 3
    confirmed = {field.name: field.value() for field in page.context["form"]}
    client.post(target, confirmed)

    assert "already saved" in client.post(target, confirmed, follow=True).text
    assert [token.name for token in FeedToken.objects.all()] == ["kept"]
    assert Event.objects.filter(type="siem_token.revoked").count() == 2
