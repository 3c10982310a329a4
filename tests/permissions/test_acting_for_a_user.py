import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from approvals.services import ApprovalRefused
from permissions.models import Session
from registry import services
from tests.harness import events, work


def ask(agent, **form):
    form = {"grant_type": "client_credentials", "client_id": "helpdesk", "client_secret": agent.secret, **form}
    return agent.web.http.post("/v1/token", data=form)


def test_a_verified_users_claims_feed_the_rules_and_the_jwt_goes_nowhere(company, erp, provider):
    agent = provider.agent(company, "erp.listOrders", bind={"customer_id": "session.claims.branch"})

    assert agent.call("erp.listOrders").http == 200
    assert (erp.seen[0].query["customer_id"], erp.seen[0].headers["X-Reach-User"]) == ("B7", "u-17")
    assert "eyJ" not in str(erp.seen[0].headers)
    assert events("call.finished")[0]["user_verified"] is True
    assert b"example.com" not in bytes(Session.objects.get().claims)
    assert agent.session(**provider.session()).call("erp.listOrders").http == 403


def test_only_a_live_token_from_the_provider_for_us_proves_a_user(company, provider):
    agent = provider.agent(company)
    forms = [
        provider.session(exp=1),
        provider.session(exp=None),
        provider.session(aud="another"),
        provider.session(iss="https://elsewhere.example"),
        provider.session(sub=None),
        provider.session(key=ec.generate_private_key(ec.SECP256R1())),
        provider.session(key="k" * 32, algorithm="HS256"),
        provider.session(algorithm="none"),
        provider.session() | {"subject_token": "not a token"},
        provider.session() | {"user": "someone-else"},
    ]

    assert {ask(agent, **form).json()["error"] for form in forms} == {"invalid_grant"}
    assert [ask(agent).status_code, ask(agent, user="u-17").status_code] == [400, 400]
    assert len(provider.seen) == Session.objects.count() == 1


def test_a_new_key_of_the_provider_is_fetched(company, provider, monkeypatch):
    agent = provider.agent(company)
    monkeypatch.setattr("permissions.user_tokens.RETRY_SECONDS", 0)
    old = provider.session()
    provider.rotate("second")

    assert [ask(agent, **form).status_code for form in (provider.session(), old)] == [200, 400]


def test_an_asserted_session_stops_when_its_agent_must_verify(company, erp, provider):
    agent = company.agent("erp.listOrders", session={"user": "ana"})
    agent.call("erp.listOrders")
    services.save_agent("helpdesk", {"user": "verified", "identity_provider": provider.settings}, by="operator")

    assert agent.call("erp.listOrders").http == 403
    assert events("call.finished")[0]["user_verified"] is False


def test_a_system_verifies_the_one_minute_token_against_our_keys(company, system, web):
    company.connector("erp", system.url, settings={"user_token": True})
    system.reply = lambda seen: {"echo": seen.headers["X-Reach-User-Token"]}

    answer = company.agent("erp.listOrders", session={"user": "ana", "tenant": "north"}).call("erp.listOrders")

    key = jwt.PyJWKSet.from_dict(web.http.get("/.well-known/jwks.json").json()).keys[0]
    claims = jwt.decode(system.seen[0].headers["X-Reach-User-Token"], key, audience="erp", issuer=web.url)
    assert (claims["sub"], claims["tenant"], claims["jti"], claims["exp"] - claims["iat"]) == (
        "ana",
        "north",
        answer["id"],
        60,
    )
    assert answer["result"] == {"echo": "[secret]"}


def answer_for(agent, call, decision, **form):
    form = {"client_id": "helpdesk", "client_secret": agent.secret, "decision": decision, **form}
    return agent.web.http.post(call["approval"]["url"], data=form)


def test_only_the_application_confirms_and_only_for_that_user(company, erp, ben):
    company.tool("erp.refund", confirm="user")
    agent = company.agent("erp.refund", session={"user": "ana"})
    call, declined = (agent.call("erp.refund", {"body": {"amount": amount}}) for amount in ("5", 6))

    assert agent.post(call["approval"]["url"], b"decision=confirm&user=ana").http == 401
    assert answer_for(agent, call, "confirm", user="bob").status_code == 404
    assert answer_for(agent, call, "show", user="ana").json()["params"] == {"body": {"amount": 5}}
    with pytest.raises(ApprovalRefused):
        company.approve(call, ben)
    work()
    assert (agent.poll(call)["approval"], erp.seen) == (call["approval"], [])

    assert answer_for(agent, declined, "decline", user="ana").json()["status"] == "rejected"
    assert [answer_for(agent, call, "confirm", user="ana").status_code for _ in range(2)] == [200, 404]
    work()
    assert (agent.poll(call)["status"], [seen.json for seen in erp.seen]) == ("succeeded", [{"amount": 5}])
    assert agent.session().call("erp.refund", {"body": {"amount": 5}}).http == 403


def test_a_verified_users_confirmation_needs_their_jwt_and_replaces_no_approval(company, erp, provider, ben):
    company.tool("erp.cancelOrder", confirm="user")
    agent = provider.agent(company, "erp.cancelOrder")
    call = agent.call("erp.cancelOrder", {"id": 1})

    assert answer_for(agent, call, "confirm", user="u-17").status_code == 400
    assert answer_for(agent, call, "confirm", **provider.session(sub="u-18")).status_code == 404
    assert answer_for(agent, call, "confirm", **provider.session()).json()["status"] == "pending_approval"
    assert "/admin/" in agent.poll(call)["approval"]["url"]

    with pytest.raises(ApprovalRefused, match="other than the requester"):
        company.approve(call, ben)  # The JWT's email is his.
    company.approve(call, company.staff("eva", "approvers", email="eva@example.com"))
    work()
    assert (agent.poll(call)["status"], len(erp.seen)) == ("succeeded", 1)
