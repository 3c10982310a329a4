"""Where Django REST framework's defaults would differ from what the API promises."""

import asyncio
import threading

import httpx

from tests.harness import eventually


def test_formats_do_not_depend_on_what_the_client_calls_them(company, erp, web):
    agent = company.agent("erp.getOrder")
    mislabelled = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "text/html"}
    form = f"grant_type=client_credentials&client_id=helpdesk&client_secret={agent.secret}".encode()

    assert agent.post("/v1/access-requests", b'{"tool":"erp.refund","reason":"r"}', mislabelled).http == 202
    assert agent.post("/v1/calls", b'{"tool":"erp.getOrder","params":{"id":1}}', mislabelled).http == 200
    assert agent.get("/v1/facts", format="xml") == {"results": [], "next": None}
    assert web.http.post("/v1/token", content=iter([form[:9], form[9:]])).status_code == 200


def test_limits_and_methods_hold_outside_the_lean_dispatch_too(company, web, settings):
    agent = company.agent()
    settings.REACH_MAX_REQUEST_BYTES = 100

    for body, code in {b"": "invalid_request", b" " * 101: "too_large"}.items():
        assert agent.post("/v1/access-requests", body).code == code
    assert "duplicate" in agent.post("/v1/access-requests", b'{"tool":"a","tool":"b"}')["error"]["message"]
    assert web.http.post("/v1/token", content=b"a" * 101).json()["error"] == "invalid_request"
    for method in ("HEAD", "OPTIONS", "POST"):
        refused = web.http.request(method, "/v1/tools")
        assert (refused.status_code, refused.headers["Allow"]) == (405, "GET")


def test_long_polls_take_no_thread_each(company, erp, web):
    company.tool("erp.refund", risk="high")
    agent, waiting = company.agent("erp.refund"), web.handler.gateway.polls._waiting
    held = agent.call("erp.refund", {"body": {"amount": 1}}, reason="r")

    async def poll_together():
        async with httpx.AsyncClient(base_url=web.url, headers=agent.headers, timeout=60, trust_env=False) as http:
            polls = asyncio.gather(*(http.get(f"/v1/calls/{held['id']}?wait=50") for _ in range(50)))
            await asyncio.to_thread(eventually, lambda: len(waiting) == 50)
            threads = threading.active_count()
            await asyncio.to_thread(agent.cancel, held)
            return threads, {reply.json()["status"] for reply in await polls}

    before = threading.active_count()
    threads, statuses = asyncio.run(poll_together())

    assert threads - before < 10
    assert statuses == {"cancelled"}
