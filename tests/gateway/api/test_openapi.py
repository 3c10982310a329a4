"""Requests made from our own OpenAPI document, valid and not: no 500, and no reply that it does not describe."""

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

EXAMPLES, SEED = 15, 7
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
TOOLS = {"erp.getOrder": {"id": 7}, "erp.listOrders": {}, "erp.refund": {"body": {"amount": 5}}}
UNLIMITED = {"user": "asserted", "limits": dict.fromkeys(["session", "tool", "agent", "tokens"], "99999/min")}


def aim(case, agent, tool, call):
    """Made-up names and secrets are all refused at the door, so this lets a request go further."""
    case.path_parameters = {name: {"id": call, "tool": tool}[name] for name in case.path_parameters or {}}
    if isinstance(case.body, dict):
        if case.path == "/v1/calls":
            case.body |= {"tool": tool, "params": TOOLS[tool]}
        elif case.path == "/v1/access-requests":
            case.body |= {"tool": tool}
        elif not case.path.endswith("/result"):
            case.body |= {"client_id": agent.agent.name, "client_secret": agent.secret}


def test_every_reply_matches_our_own_document(company, erp, web, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # This generator needs an older jsonschema-rs than ours. Schemathesis then uses its other one.
    monkeypatch.setattr("schemathesis.specs.openapi._hypothesis._canonical_strategy_or_none", lambda *_: None)
    company.tool("erp.getOrder", facts=["ok"])
    company.tool("erp.listOrders", ask={"limit": {"question": "How many?"}})
    company.tool("erp.refund", confirm="user")
    agent = company.agent(*TOOLS, settings=UNLIMITED, session={"user": "ana"})
    calls = [agent.call(tool, TOOLS[tool])["id"] for tool in ("erp.getOrder", "erp.refund")]
    schema = schemathesis.openapi.from_dict(web.http.get("/v1/openapi.json").json())
    answered = set()

    def check(case, aimed):
        if aimed:
            aim(case, agent, *aimed)
        if "wait" in (case.query or {}) and calls[1] in case.formatted_path:
            case.query["wait"] = 0
        oauth = case.media_type == "application/x-www-form-urlencoded"
        case.headers = {} if oauth else agent.headers
        response = case.call(base_url=web.url)
        case.validate_response(response, checks=CHECKS)
        if response.status_code < 300:
            answered.add(case.operation.label)

    operations = [found.ok() for found in schema.get_all_operations()]
    aims = st.tuples(st.sampled_from(list(TOOLS)), st.sampled_from(calls)) | st.none()
    quick = settings(
        max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=HealthCheck, phases=[Phase.generate]
    )
    for operation in operations:
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)
        # Hypothesis also draws on constants of the loaded modules, so one seed may never get as far as a success.
        for number in range(SEED, SEED + 10):
            seed(number)(quick(given(cases, aims)(lambda case, aimed: check(case, aimed))))()
            if operation.label in answered or operation.label.endswith("/confirm"):
                break

    assert {operation.label for operation in operations} - answered <= {"POST /v1/calls/{id}/confirm"}
