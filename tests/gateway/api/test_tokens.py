from datetime import timedelta

import pytest
from django.utils import timezone

from permissions.models import Session
from registry import services
from tests.harness import events


def ask(agent, secret=None, **form):
    form = {"grant_type": "client_credentials", **form}
    return agent.web.http.post("/v1/token", data=form, auth=(agent.agent.name, secret or agent.secret))


def test_basic_credentials_give_a_token_for_two_hours(company):
    issued = ask(company.agent())

    assert (issued.json()["token_type"], issued.headers["Cache-Control"]) == ("Bearer", "no-store")
    assert 7100 < issued.json()["expires_in"] <= 7200


def test_one_agents_secret_opens_no_other(company):
    first, second = company.agent(), company.agent(name="other")

    refused = ask(first, second.secret)

    assert (refused.status_code, refused.json()["error"]) == (401, "invalid_client")


@pytest.mark.parametrize(
    ("form", "code"),
    [
        ({"grant_type": "password"}, "unsupported_grant_type"),
        ({"user": "ana"}, "invalid_request"),
        ({"tenant": "west"}, "invalid_request"),
        ({"tenant": ["north", "west"]}, "invalid_request"),
        ({"tenant": "nor\x00th"}, "invalid_request"),
        ({"scene": "night"}, "invalid_request"),
        ({"client_id": "other"}, "invalid_request"),
        ({"scope": "erp.[a-z]"}, "invalid_scope"),
    ],
)
def test_a_session_names_only_what_its_agent_may(company, form, code):
    refused = ask(company.agent(settings={"tenants": ["north"]}), **form)

    assert (refused.status_code, refused.json()["error"]) == (400, code)


def test_a_secret_is_rotated_with_or_without_an_overlap(company):
    agent = company.agent()

    second = services.issue_client_secret(agent.agent, overlap=timedelta(hours=1), by="operator")
    assert [ask(agent, secret).status_code for secret in (agent.secret, second)] == [200, 200]

    third = services.issue_client_secret(agent.agent, by="operator")
    assert [ask(agent, secret).status_code for secret in (agent.secret, second, third)] == [401, 401, 200]


def test_an_expired_token_stops_new_requests(company, erp):
    agent = company.agent("erp.getOrder")
    Session.objects.update(expires_at=timezone.now())

    answer = agent.call("erp.getOrder", {"id": 1})

    assert (answer.http, answer.code, answer.response.headers["WWW-Authenticate"][:6]) == (
        401,
        "unauthenticated",
        "Bearer",
    )


def test_a_flood_of_strangers_is_counted_not_stored(second_web):
    for at in range(20):
        assert second_web.http.post("/v1/calls", headers={"Authorization": f"Bearer guess{at}"}).status_code == 401
    second_web.stop()

    assert [(event["type"], event["count"]) for event in events()] == [("request.unauthenticated", 20)]
