import base64
import time
import zlib

import pytest
from allauth.mfa.models import Authenticator
from django.contrib.sessions.models import Session
from django.test import Client
from django.urls import get_resolver

from approvals.models import Approval
from reach_project.admin.display import url
from reach_project.login import mfa_middleware
from tests.harness import PASSWORD, events, work
from tests.reach_project.commands import reach
from tests.reach_project.login.conftest import ADD_APP, CODE, FACTORS, LOGIN, code, enrol, enter, is_in, key_on


@pytest.mark.parametrize(
    ("bind", "public", "header", "opens"),
    [
        ("127.0.0.1", "http://127.0.0.1:8000", None, True),
        ("::1", "http://localhost:8000", None, True),
        (None, "http://127.0.0.1:8000", None, False),
        ("0.0.0.0", "http://127.0.0.1:8000", None, False),
        ("127.0.0.1", "https://reach.example.com", None, False),
        ("127.0.0.1", "https://localhost.example.com", None, False),
        *(
            ("127.0.0.1", "http://127.0.0.1:8000", header, False)
            for header in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via", "CF-Connecting-IP")
        ),
    ],
)
def test_a_password_alone_opens_the_admin_only_on_loopback(ana, settings, bind, public, header, opens):
    settings.REACH_BIND_ADDRESS, settings.REACH_PUBLIC_URL = bind, public
    client = enter(headers={header: ""} if header else {})
    assert client.answer.url == "/admin/"
    page = client.get("/admin/password_change/")
    assert (page.status_code, page.get("Location")) == ((200, None) if opens else (302, FACTORS))


@pytest.mark.parametrize("target", ["/admin/", ADD_APP])
def test_a_login_that_skipped_the_factor_ends_at_a_request_that_may_not(ana, target):
    client = enter()
    assert is_in(client)
    assert client.get(target, headers={"Via": "1.1 proxy"}).url == f"{LOGIN}?next={target}"
    assert not is_in(client)


def test_a_login_made_around_the_form_has_no_standing(ana, exposed, client):
    client.force_login(ana)
    assert client.get(FACTORS).url.startswith(LOGIN)


def test_enrolment_comes_before_every_page_and_then_leads_on(ana, exposed):
    client, other = enter(), enter()
    assert client.post("/admin/permissions/role/add/", {"name": "x"}).url == FACTORS
    assert client.get("/admin/audit/event/?agent=a").url == FACTORS
    key = key_on(client.get(ADD_APP))
    assert "not accepted" in client.post(ADD_APP, {"code": code(key, later=300)}).text
    shown = client.post(ADD_APP, {"code": code(key)}, follow=True)
    assert 'href="/admin/audit/event/?agent=a"' in shown.text and "no-store" in shown["Cache-Control"]
    assert is_in(client) and not events("staff.login_failed")
    assert other.get("/admin/account/passkeys/add/").url.startswith(LOGIN)

    client.post("/admin/account/app/remove/")
    assert client.get("/admin/").url == FACTORS
    assert [event["factor"] for event in events("user.factor_removed")] == ["totp", "recovery_codes"]


def test_each_code_logs_in_once(ana, exposed):
    first = enter()
    key, recovery = enrol(first)
    assert len(recovery) == 10 and recovery[0] not in first.get("/admin/account/recovery-codes/").text
    for once in (code(key, later=30), recovery[0]):
        client, again = enter(), enter()
        assert client.answer.url == CODE and not is_in(client)
        client.post(CODE, {"code": once})
        again.post(CODE, {"code": once})
        assert is_in(client) and not is_in(again)
    assert [event["method"] for event in events("staff.logged_in")] == ["password", "totp", "recovery_codes"]
    assert [(event["name"], event["why"]) for event in events("staff.login_failed")] == [("ana", "second factor")] * 2


def test_the_code_that_confirmed_an_app_does_not_log_in(ana):
    first = enter()
    key = key_on(first.get(ADD_APP))
    confirming = code(key)
    first.post(ADD_APP, {"code": confirming})
    for spelling in (confirming, f"{confirming[:3]} {confirming[3:]}"):
        thief = enter()
        assert "not accepted" in thief.post(CODE, {"code": spelling}).text and not is_in(thief)
    assert is_in(first)


@pytest.mark.parametrize("factor", ["app", "passkey"])
def test_a_password_only_login_ends_when_the_account_gets_a_factor(company, erp, ben, factor):
    held = company.agent("erp.cancelOrder").call("erp.cancelOrder", {"id": 7})
    owner, other, copy = enter("ben"), enter("ben"), Client()
    copy.cookies.load({name: cookie.value for name, cookie in owner.cookies.items()})
    assert is_in(other) and is_in(copy)
    if factor == "app":
        enrol(owner)
        assert is_in(owner)
    else:
        Authenticator.objects.create(user=ben, type=Authenticator.Type.WEBAUTHN, data={})

    approval = Approval.objects.get(pk=held["id"])
    for client in (other, copy):
        assert client.post(url(approval), {"decision": "approve", "digest": approval.digest}).url.startswith(LOGIN)
    work()
    assert erp.seen == [] and not approval.signatures.exists()


def test_no_secret_is_readable_in_the_database(ana):
    client = enter()
    pending = key_on(client.get(ADD_APP))
    stored = Session.objects.get().session_data.partition(":")[0]
    raw = base64.urlsafe_b64decode(stored.lstrip(".") + "===")
    assert pending.encode() not in (zlib.decompress(raw) if stored.startswith(".") else raw)
    key, _ = enrol(client)
    rows = {row.type: row.data for row in Authenticator.objects.all()}
    assert key.encode() not in base64.b64decode(rows["totp"]["secret"]) and key not in str(rows)
    assert (
        not base64.b64decode(rows["recovery_codes"]["seed"]).isascii() and not rows["recovery_codes"]["seed"].islower()
    )


def test_an_old_login_must_confirm_before_it_changes_a_factor(ana):
    client = enter()
    session = client.session
    session[mfa_middleware.BEGAN] = time.time() - 3600
    session.save()
    confirm = client.get(ADD_APP).url
    assert confirm.startswith("/admin/account/confirm/")
    assert client.post(confirm, {"password": "wrong"}).status_code == 200
    assert client.post(confirm, {"password": PASSWORD}).url == ADD_APP
    assert enrol(client)[1]


@pytest.mark.parametrize("verb", ["reset", "disable"])
def test_reset_and_disable_remove_factors_and_end_logins_even_half_made_ones(ana, exposed, verb):
    client = enter()
    key, _ = enrol(client)
    half = enter()
    reach("user", verb, "ana")
    reach("user", "set", "ana", "--enable")
    half.post(CODE, {"code": code(key)})
    assert not is_in(client) and not is_in(half) and not Authenticator.objects.exists()
    assert {event["actor"] for event in events("user.factor_removed")} == {"operator"}


@pytest.mark.parametrize("target", ["https://example.com/", "//example.com", "http://localhost:9/", "javascript:1"])
def test_a_login_leads_nowhere_else(ana, client, target):
    assert client.post(LOGIN, {"username": "ana", "password": PASSWORD, "next": target}).url == "/admin/"


def test_there_is_no_sign_up_no_reset_by_mail_and_no_linking(ana):
    names = {name for name in get_resolver().reverse_dict if isinstance(name, str)}
    assert {name for name in names if "account" in name} == {
        "account_login",
        "account_logout",
        "account_reauthenticate",
    }
    assert Client().get(f"{LOGIN}oidc/").status_code == 404


def test_a_changed_password_is_an_event_and_guesses_at_the_old_one_are_throttled(ana):
    client, new = enter(), {"new_password1": "staple in a horse", "new_password2": "staple in a horse"}
    tries = [client.post("/admin/password_change/", new | {"old_password": old}) for old in [PASSWORD, *"abcde"]]
    assert [each.status_code for each in tries] == [302, 200, 200, 200, 200, 429]
    assert len(events("user.password_changed")) == 1


def test_a_login_ends_after_twelve_hours_however_often_its_session_is_saved(ana):
    client = enter()
    for hours, opens in [(11.9, True), (12.1, False)]:
        session = client.session
        session[mfa_middleware.BEGAN] = time.time() - hours * 3600
        session.save()  # Which gives it twelve more hours in Django's eyes.
        assert is_in(client) is opens
