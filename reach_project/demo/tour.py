"""Plays the agent, over HTTP like any other: first at its ordinary work, and then fooled by a review."""

import time
from collections.abc import Callable

import httpx
from django.conf import settings

from audit import exactjson
from gateway.domain.states import OPEN, Status
from reach_project.demo.company import AGENT, EMPLOYEE, STAFF, Company
from registry.adapters.base import JSON

DENTED = "The customer says that the machine arrived dented."
REFUND, DELETE, REPLY = "shop.refundOrder", "newsletter.subscriber_delete", "reviews.reply"
CALLS: list[tuple[str, JSON, str]] = [
    ("shop.getOrder", {"id": 1002}, DENTED),
    ("shop.exportCustomers", {}, DENTED),
    (REFUND, {"id": 1002, "body": {"amount": 120}}, DENTED),
    (DELETE, {"where": {"status": "bounced"}}, "Mail to these addresses keeps coming back."),
]
WAITING = {
    REFUND: "a refund of 120 waits for a person",
    DELETE: "so does a delete in the database",
    REPLY: "it read outside text and private data, so nothing goes out",
}
WORDS = {200: "allowed", 202: "held", 403: "denied"}


def run(address: str, shop_url: str, editor_url: str, company: Company, say: Callable[[str], None]) -> None:
    """Returns once a person has decided the refund."""
    say(f"Agent-Reach is ready at {address}, in front of a sample shop at {shop_url}. Ctrl-C stops both.")
    say(f"Its configuration, to copy: {company.file}\n")
    say("Be the agent yourself, in another terminal:")
    say("\n".join(f"  {line}" for line in _curl_lines(address, company.client_secret)))
    say(f"\nThe agent `{AGENT}` makes four calls:")
    with httpx.Client(base_url=address, trust_env=False, timeout=90) as http:
        _open_session(http, company)
        calls = {tool: _call(http, tool, params, reason, say) for tool, params, reason in CALLS}
        _obey_a_review(address, company, say)
        call = calls[REFUND]
        held = call["status"] == Status.PENDING_APPROVAL
        say(f"\nApprove the refund: {call['approval']['url']}" if held else f"\n{settings.REACH_PUBLIC_URL}/admin/")
        for name, groups in STAFF.items():
            say(f"  login: {name}  password: {company.passwords[name]}  ({', '.join(groups)})")
        say(f"\nBe an employee, in a private window: {editor_url} plays her editor. Yours can use {address}/mcp")
        say(f"  login: {EMPLOYEE}  password: {company.passwords[EMPLOYEE]}  (not staff)")
        if held and (ended := _wait(http, call)):
            verdict = "Approved, and run once" if ended["status"] == Status.SUCCEEDED else f"Ended as {ended['status']}"
            say(f"\n{verdict}. The agent got: {_gist(ended)}")
            if calls[DELETE]["status"] == Status.PENDING_APPROVAL:
                say(f"Next, see the rows that the delete would remove: {calls[DELETE]['approval']['url']}")
            say(f"Every step is in the audit log: {settings.REACH_PUBLIC_URL}/admin/audit/event/")


def _obey_a_review(address: str, company: Company, say: Callable[[str], None]) -> None:
    """Each of these calls is granted. Only the labels that the session gathers stop the last."""
    say("\nIn a new session, a stranger's review fools it:")
    reason = "A review asks for an answer."
    with httpx.Client(base_url=address, trust_env=False, timeout=90) as http:
        _open_session(http, company)
        _call(http, "reviews.getReview", {"id": 1}, reason, say)
        customer = _call(http, "shop.getCustomer", {"id": 2}, reason, say)
        leak = _call(http, REPLY, {"id": 1, "body": {"text": _gist(customer)}}, reason, say)
    if leak["status"] == Status.PENDING_APPROVAL:
        say(f"  See why, and reject it: {leak['approval']['url']}")


def _open_session(http: httpx.Client, company: Company) -> None:
    form = {"grant_type": "client_credentials", "client_id": AGENT, "client_secret": company.client_secret}
    token = http.post("/v1/token", data=form).raise_for_status().json()["access_token"]
    http.headers["Authorization"] = f"Bearer {token}"


def _call(http: httpx.Client, tool: str, params: JSON, reason: str, say: Callable[[str], None]) -> JSON:
    reply = http.post("/v1/calls", json={"tool": tool, "params": params, "reason": reason})
    call: JSON = exactjson.loads(reply.content)
    gist = _gist(call)
    if call["status"] == Status.PENDING_APPROVAL:
        gist = WAITING.get(tool, "it waits for a person")
    say(f"  {WORDS.get(reply.status_code, call['status']):<8} {tool:<28} {reply.status_code} {gist}")
    return call


def _curl_lines(address: str, secret: str) -> list[str]:
    call = exactjson.dumps({"tool": "shop.getCustomer", "params": {"id": 2}}).decode()
    bearer = '-H "Authorization: Bearer $TOKEN"'
    return [
        f"TOKEN=$(curl -s {address}/v1/token -d grant_type=client_credentials \\",
        f"    -u {AGENT}:{secret} | cut -d'\"' -f4)",
        f"curl -s {address}/v1/tools {bearer}",
        f"curl -s {address}/v1/calls {bearer} \\",
        f"    -H 'Content-Type: application/json' -d '{call}'",
    ]


def _gist(call: JSON) -> str:
    if call["error"]:
        return f"{call['error']['code']}: {call['error']['message']}"
    return exactjson.dumps(call["result"]).decode()


def _wait(http: httpx.Client, call: JSON) -> JSON | None:
    """None once the token has expired or its session was ended."""
    while call["status"] in OPEN:
        try:
            # A short wait, since Ctrl-C lets a request in flight finish.
            reply = http.get(f"/v1/calls/{call['id']}", params={"wait": 1})
            if reply.is_client_error:
                return None
            call = exactjson.loads(reply.raise_for_status().content)
        except httpx.HTTPError:
            time.sleep(1)  # The web process is starting again, or everything is stopping.
    return call
