from datetime import timedelta

import pytest
from django.db import DatabaseError, transaction
from django.utils import timezone

from audit import chain
from permissions import tasks
from permissions.insight import usage
from permissions.insight.models import LastUse, Review, ReviewLine
from permissions.models import Grant, Role, Session
from reach_project.admin.display import url
from reach_project.server.scheduler import Signs
from tests.harness import events, log_in
from tests.reach_project.admin.conftest import browse, cells, rows


def test_security_narrows_a_role_to_what_it_used_in_the_browser(company, erp, browser):
    client = company.agent("erp.getOrder", "erp.getFile", when="session.agent != ''")
    company.grant("helpdesk", "erp.refund")
    client.call("erp.getOrder", {"id": 1})
    company.staff("ana", "security")
    page = log_in(browser, company.web.url + url(Review), "ana")
    page.click("a:text('Narrow…')")
    page.wait_for_selector("button:text('Narrow')")
    assert page.locator("section:has-text('Tools that go') td:first-child").all_text_contents() == [
        "erp.getFile",
        "erp.refund",
    ]
    page.click("button:text('What if?')")
    assert "No call of the last 30 days is affected" in page.text_content("#answer")
    assert len(client.tools()) == 3

    page.click("button:text('Narrow')")
    page.wait_for_selector("text=Narrowed.")
    assert list(client.tools()) == ["erp.getOrder"]
    assert client.call("erp.getFile", {"name": "a"}).code == "not_granted"
    assert Grant.objects.get().stored_rules == {"when": "session.agent != ''"}


def test_narrowing_takes_only_what_its_page_showed(company, erp, ana):
    client = company.agent("erp.getOrder", "erp.getFile", "erp.refund")
    target = url(Role.objects.get(), "narrow")
    shown = ana.get(target).context["form"]["shown"].value()
    client.call("erp.getOrder", {"id": 1})
    page = ana.post(target, {"shown": shown})
    assert "changed or used since" in page.text and len(client.tools()) == 3
    ana.post(target, {"shown": page.context["form"]["shown"].value()})
    assert list(client.tools()) == ["erp.getOrder"]


def test_it_lists_unused_grants_wildcards_exemptions_and_long_lived_tokens(company, erp, ana):
    client = company.agent("erp.updateOrder")
    unused, wildcard = company.grant("helpdesk", "erp.getFile"), company.grant("ops", "erp.*", reason="Migration")
    client.call("erp.updateOrder", {"id": 1, "body": {"grants": [unused.pk]}})
    Role.objects.filter(name="ops").update(exempt_until=timezone.now() + timedelta(days=1))
    long = client.session().session_id
    Session.objects.filter(pk=long).update(expires_at=timezone.now() + timedelta(days=9))
    for show, only in {"unused": unused, "wildcards": wildcard, "exemptions": "ops", "tokens": long[:8]}.items():
        assert [row[0] for row in cells(ana.get(url(Review, show=show)).context["tables"][0])] == [str(only)]


def test_a_review_revokes_when_signed_off_and_then_cannot_be_changed(company, erp, ana):
    client = company.agent("erp.getOrder")
    kept, going = Grant.objects.get(), company.grant("helpdesk", "erp.getFile")
    client.call("erp.getOrder", {"id": 1})
    ana.post(url(Review, "start"))
    review = Review.objects.get()

    def sign():
        return ana.post(url(review, "sign"), {"shown": ana.get(url(review, "sign")).context["form"]["shown"].value()})

    ana.post(url(review, "choose"), {f"grant-{going.pk}": "revoke"})
    assert "still to keep or revoke: 1" in sign().text
    assert ana.post(url(review, "export")).status_code == 302
    ana.post(url(review, "choose"), {f"grant-{kept.pk}": "keep"})
    assert len(client.tools()) == 2
    sign()
    assert list(client.tools()) == ["erp.getOrder"]

    ana.post(url(review, "choose"), {f"grant-{kept.pk}": "revoke"})
    assert "cannot be changed" in ana.post(url(review, "discard"), {"x": 1}).text
    for edit in (lambda: ReviewLine.objects.update(choice="keep"), lambda: Review.objects.update(signed_by="x")):
        with pytest.raises(DatabaseError), transaction.atomic():
            edit()
    found = rows(browse(company.staff("al", "auditors")).post(url(review, "export")))
    assert [(row["tools"], row["tools_used"], row["outcome"], row["signed_by"]) for row in found] == [
        ("erp.getOrder", "1", "kept", "staff:ana"),
        ("erp.getFile", "0", "revoked", "staff:ana"),
    ]
    assert [event["actor"] for event in events("review.exported")] == ["staff:al"]


def test_use_is_the_same_before_during_and_after_its_rollup(company, erp, monkeypatch, tmp_path):
    def used():
        return {tool: at for use in usage.of(Grant.objects.all()) for tool, at in use.used.items()}

    client = company.agent("erp.getOrder", "erp.getFile", "erp.refund")
    monkeypatch.setenv("REACH_AUDIT_CHECKPOINT_FILE", str(tmp_path / "checkpoints.jsonl"))
    signs = Signs(tasks.SIGNS_OF_WORK["permissions.tasks.roll_up_usage"])
    chain.seal()
    tasks.roll_up_usage()
    client.call("erp.getOrder", {"id": 1})
    client.call("erp.getFile", {"name": "a"})
    client.call("erp.getOrder", {"id": 2})
    unsealed = used()
    assert unsealed["erp.getOrder"] > unsealed["erp.getFile"] and len(unsealed) == 2

    chain.seal()
    monkeypatch.setattr("audit.bookmarks.EVENTS_AT_ONCE", 2)
    while signs.exist():
        assert used() == unsealed
        tasks.roll_up_usage()
    assert used() == dict(LastUse.objects.values_list("tool", "at")) == unsealed

    LastUse.objects.filter(tool="erp.getFile").update(at=timezone.now() - usage.PERIOD)
    assert list(used()) == ["erp.getOrder"]
