"""The MCP adapter, against servers made with the official SDK, and stand-ins for servers that misbehave."""

import json
import socket
import threading
from contextlib import closing
from decimal import Decimal
from typing import Annotated

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

from reach_project.acceptance import AdapterSuite, Subject
from reach_project.acceptance.relay import Relay
from registry import services
from registry.adapters.base import (
    Ambiguous,
    BadConfig,
    Business,
    Crashed,
    Invocation,
    Limits,
    NotDelivered,
    OutcomeUnknown,
    Permanent,
)
from registry.adapters.mcp import adapter as limits
from registry.adapters.mcp import client as sessions
from registry.adapters.mcp.adapter import McpAdapter
from registry.adapters.mcp.config import McpConfig
from registry.adapters.mcp.streams import _Events
from registry.settings import read
from tests.harness import eventually
from tests.registry.adapters.conftest import accepts, add_in_admin, apply_yaml, call, tools_of, using

KINDS = {
    "current": {"earlier": False},
    "earlier, events and sessions": {"earlier": True},
    "earlier, JSON and no sessions": {"earlier": True, "json_response": True, "stateless_http": True},
}


class Page(BaseModel):
    title: str
    editor: str


class Wiki:
    """With `earlier`, the SDK never sees the header by which it would serve the current revision."""

    def __init__(self, earlier, **options):
        self.saved, self.seen, mcp = [], [], MCPServer("wiki", log_level="CRITICAL")

        @mcp.tool(name="pages.read", annotations=ToolAnnotations(read_only_hint=True))
        def read_page(title: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Title"})]) -> Page:
            """One page."""
            return Page(title=title, editor="ana")

        @mcp.tool()
        async def save(title: str) -> str:
            if title == "locked":
                raise ToolError("The page is locked.")
            self.saved.append(title)
            if title == "crash":
                raise KeyError(title)
            return json.dumps({"title": title, "editor": "ana"})

        self.mcp, inner = mcp, mcp.streamable_http_app(**options)

        async def app(scope, receive, send):
            if scope["type"] == "http":
                scope["headers"] = [line for line in scope["headers"] if not (earlier and line[1] == b"2026-07-28")]
                self.seen.append({"": scope["method"]} | {k.decode(): v.decode() for k, v in scope["headers"]})
            await inner(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="on"))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)

    def close(self):
        self._server.should_exit = True


@pytest.fixture(scope="module")
def wikis():
    running = {kind: Wiki(**options) for kind, options in KINDS.items()}
    yield running
    for each in running.values():
        each.close()
    for each in running.values():
        each._thread.join(10)


def connector(url, **limits):
    return McpAdapter(read(McpConfig, {"url": url}), {}, Limits(**limits))


class TestMcp(AdapterSuite):
    kind = "earlier, events and sessions"

    @pytest.fixture
    def subject(self, wikis):
        wiki = wikis[self.kind]
        return Subject(
            type="mcp",
            port=wiki.port,
            config=lambda port: {"url": f"http://127.0.0.1:{port}/mcp", "auth": {"type": "bearer", "secret": "token"}},
            secrets={"token": "the-wikis-token"},
            write=("save", {"title": "Home"}),
            read=("pages_read", {"title": "Home"}),
            refused=("save", {"title": "locked"}),
            crashing=("save", {"title": "crash"}),
            count=lambda: len(wiki.saved),
        )


class TestCurrentMcp(TestMcp):
    kind = "current"
    # The gateway acts on the class of a fault, which the other checks establish for this revision.
    test_the_gateway_denies_by_default_and_runs_a_key_once = None
    test_the_gateway_keeps_the_budget_of_a_write_that_crashed = None
    test_the_gateway_does_not_repeat_a_write_whose_reply_was_lost = None


@pytest.mark.parametrize(
    ("kind", "revision", "stateful"),
    list(zip(KINDS, ["2026-07-28", "2025-11-25", "2025-11-25"], [False, True, False], strict=True)),
)
def test_each_revision_lists_and_calls(wikis, kind, revision, stateful):
    wiki, title = wikis[kind], "首页\r\nX-Evil: 1"
    tools = tools_of(connector(wiki.url))
    assert {name: spec.risk for name, spec in tools.items()} == {"pages_read": "high", "save": "high"}
    assert tools["pages_read"].description == "One page." and not accepts(tools["save"], {"title": "a", "as": "root"})
    assert call(connector(wiki.url), tools["pages_read"], {"title": title}).value == {"title": title, "editor": "ana"}
    last = [seen for seen in wiki.seen if seen[""] == "POST"][-1]
    assert (last["mcp-protocol-version"], "mcp-session-id" in last, "x-evil" in last) == (revision, stateful, False)
    with pytest.raises(Business) as caught:
        call(connector(wiki.url), tools["save"], {"title": "locked"})
    assert "The page is locked." in caught.value.body["message"]


def test_callers_never_share_a_session_and_each_is_ended(wikis, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_IDLE_SESSIONS", 2)
    wiki = wikis["earlier, events and sessions"]
    adapter, operation = connector(wiki.url), tools_of(connector(wiki.url))["save"].operation

    async def work():
        used = []
        for user in ("ana", "ben", "ana", "cho", "ben"):
            await adapter.execute(Invocation(operation, {"title": "a"}, user=user))
            used.append([seen for seen in wiki.seen if seen[""] == "POST"][-1]["mcp-session-id"])
        return used

    used = using(adapter, work)
    assert [used.index(each) for each in used] == [0, 1, 0, 3, 4]
    assert set(used) <= {seen["mcp-session-id"] for seen in wiki.seen if seen[""] == "DELETE"}


def test_a_session_that_the_server_has_forgotten_is_renewed_before_the_call(wikis):
    wiki = wikis["earlier, events and sessions"]
    adapter, before = connector(wiki.url), len(wiki.saved)
    invocation = Invocation(tools_of(connector(wiki.url))["save"].operation, {"title": "a"})

    async def work():
        await adapter.execute(invocation)
        other = connector(wiki.url)
        other._client._end(sessions.Session("2025-11-25", wiki.seen[-1]["mcp-session-id"]))
        await other.aclose()
        await adapter.execute(invocation)

    using(adapter, work)
    assert len(wiki.saved) == before + 2


def stand_in(system, answer):
    """A server of the current revision. `answer` maps a request to the rest of its response, or to a whole reply."""

    def serve(seen):
        request = json.loads(seen.body)
        found = {"result": {"supportedVersions": ["2026-07-28"]}}
        found = found if request["method"] == "server/discover" else answer(request)
        if isinstance(found, tuple):
            return found
        return 200, {}, json.dumps({"jsonrpc": "2.0", "id": request["id"], **found}).encode()

    system.answer = serve
    return connector(system.url, reply_bytes=100_000, document_bytes=200_000)


def entry(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


def execute(adapter, **params):
    return using(
        adapter, lambda: adapter.execute(Invocation({"name": "it", "headers": {}}, params, reads_fields=True))
    ).value


def test_a_bad_tool_is_skipped_with_a_warning_and_names_are_made_safe(system):
    old_draft = entry(
        "old draft",
        properties={"a": {"$ref": "#/definitions/A"}, "b": {"type": "string", "pattern": "^(?!x)"}},
        definitions={"A": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}},
    )
    bad = [
        entry("remote", properties={"a": {"$ref": f"{system.url}/schema.json"}}),
        entry("dangling", properties={"a": {"$ref": "#/nowhere"}}),
        entry("endless", **{"$ref": "#"}),
        entry("scalar", type="string"),
        entry("header", properties={"a": {"type": "string", "x-mcp-header": "a\r\nb"}}),
        entry("nul") | {"description": "\x00"},
        {"name": "schemaless"},
        entry("twice", title="Another"),
    ]
    pages = {None: [entry("a.b"), entry("a_b"), 7, entry("line\nbreak"), entry("twice")], "2": [old_draft, *bad]}

    def answer(request):
        cursor = request["params"].get("cursor")
        return {"result": {"tools": pages[cursor], "nextCursor": None if cursor else "2"}}

    adapter = stand_in(system, answer)
    found = using(adapter, lambda: adapter.describe(None))
    dotted, exact, old = found.tools
    assert (dotted.name[:4], dotted.operation["name"], exact.name, old.name) == ("a_b_", "a.b", "a_b", "old_draft")
    assert accepts(old, {"a": ["x", 1]}) and not accepts(old, {"a": [1, "x"]})
    assert {line.split(":")[0] for line in found.warnings if ": Skipped." in line} == {each["name"] for each in bad}
    assert "Skipped tools that have no usable name: 2." in found.warnings
    assert {seen.method for seen in system.seen} == {"POST"}


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ({"tools": []}, "5 pages"),
        ({"tools": [{}] * 5001}, "5,000 tools"),
        ({"tools": ["x" * 90_000]}, "200,000 bytes"),
        ({"tools": ["x" * 110_000]}, "100,000 bytes"),
        ({}, "not a list"),
    ],
)
def test_a_list_past_a_limit_is_refused_whole(system, monkeypatch, page, complaint):
    monkeypatch.setattr(limits, "MOST_PAGES", 5)
    with pytest.raises(BadConfig, match=complaint):
        tools_of(stand_in(system, lambda request: {"result": page | {"nextCursor": str(request["id"])}}))


@pytest.mark.parametrize(
    ("pages", "warned"),
    [
        ({None: (["a"], ""), "": (["b"], None)}, False),
        ({None: (["a", "b"], ""), "": (["a", "b"], "")}, False),
        ({None: (["a", "b"], "")}, False),
        ({None: (["a"], "1"), "1": ([], "2"), "2": (["b"], "1")}, True),
    ],
    ids=["empty cursor", "empty cursor ignored", "empty cursor refused", "loop"],
)
def test_cursors_are_followed_until_there_is_none_or_one_repeats(system, pages, warned):
    def answer(request):
        if request["params"].get("cursor") not in pages:
            return {"error": {"code": -32602, "message": "Invalid cursor."}}
        names, cursor = pages[request["params"].get("cursor")]
        return {"result": {"tools": [*map(entry, names)], "nextCursor": cursor}}

    adapter = stand_in(system, answer)
    found = using(adapter, lambda: adapter.describe(None))
    assert ([tool.name for tool in found.tools], bool(found.warnings)) == (["a", "b"], warned)
    assert len(system.seen) <= 4


@pytest.mark.parametrize("stateful", [True, False])
def test_a_load_balancers_cookie_stays_within_its_session(system, stateful):
    def serve(seen):
        request, headers = json.loads(seen.body or b"{}"), {}
        result = {"content": []}
        if request.get("method") == "initialize":
            node, result = f"n{len(system.seen)}", {"protocolVersion": "2025-11-25"}
            headers = {"Set-Cookie": f"node={node}; Path=/; HttpOnly"} | ({"Mcp-Session-Id": node} if stateful else {})
        return 200, headers, json.dumps({"id": request.get("id"), "result": result}).encode()

    async def work():
        for user in ("ana", "ben", "ana"):
            await adapter.execute(Invocation({"name": "it", "headers": {}}, {}, user=user))

    system.answer, adapter = serve, connector(system.url)
    using(adapter, work)
    sent = [(seen.headers.get("mcp-session-id"), seen.headers.get("cookie")) for seen in system.seen]
    assert all(cookie == (session and f"node={session}") for session, cookie in sent)
    assert len({cookie for _, cookie in sent}) == (3 if stateful else 1)


@pytest.mark.parametrize("kind", list(KINDS)[:2])
def test_resources_are_read_tools_under_grants(company, kind):
    with closing(Wiki(**KINDS[kind])) as wiki:
        read_ones = []

        @wiki.mcp.resource("wiki://{space}/{title}")
        def page(space: str, title: str) -> str:
            read_ones.append(space)
            return f"All about {title}."

        services.save_connector("wiki", "mcp", {"url": wiki.url}, {}, by="operator")
        agent = company.agent("wiki.resources_read", when='params.uri.startsWith("wiki://open/")')
        company.grant("helpdesk", "wiki.resources_templates_list")

        listed = agent.call("wiki.resources_templates_list")["result"]["resourceTemplates"]
        assert [each["uriTemplate"] for each in listed] == ["wiki://{space}/{title}"]
        read_one = agent.call("wiki.resources_read", {"uri": "wiki://open/tea"})
        assert read_one["result"]["resource"]["text"] == "All about tea."
        assert agent.call("wiki.resources_read", {"uri": "wiki://board/pay"}).code == "not_granted"
        assert agent.call("wiki.resources_read", {"uri": "wiki://open/%2e%2E/board/pay"}).code == "invalid_params"
        assert agent.call("wiki.resources_list").code == "not_granted"
        assert read_ones == ["open"]


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"content": [text('{"pin": 1}')], "structuredContent": {"pin": 1}}, {"pin": 1}),
        ({"content": [text(' {"sum": 0.10000000000000000001}')]}, {"sum": Decimal("0.10000000000000000001")}),
        ({"content": [text("[draft] Hello"), {"type": "image"}]}, ["[draft] Hello", {"type": "image"}]),
        ({"content": []}, None),
        ({"content": [text('{"pin": 1}')], "structuredContent": {"result": ['{"pin": 1}']}}, [{"pin": 1}]),
        ({"content": [text('{"result": "ok"}')], "structuredContent": {"result": "ok"}}, {"result": "ok"}),
        (
            {"content": [{"type": "resource", "resource": {"text": '{"pin": 1}'}}]},
            {"type": "resource", "resource": {"text": {"pin": 1}}},
        ),
    ],
)
def test_a_result_is_one_copy_with_fields_where_it_has_any(system, result, value):
    assert execute(stand_in(system, lambda request: {"result": result}), sum=Decimal("1.000000000000000001")) == value
    assert b'"sum":1.000000000000000001' in system.seen[-1].body


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ({"error": {"code": -32601, "message": "No such method."}}, Business),
        ({"error": {"code": 7, "message": "No funds."}}, Ambiguous),
        ({"result": {"isError": True, "content": [{"type": "text", "text": "No funds."}]}}, Ambiguous),
        ({"error": {"code": -32603, "message": "It broke."}}, Crashed),
        ({"result": {"resultType": "input_required", "content": []}}, OutcomeUnknown),
        ({"result": {"content": []}, "id": "another"}, OutcomeUnknown),
        ({"result": {}}, OutcomeUnknown),
        ({"error": {"code": -32602, "message": "Output validation error: no id."}}, Ambiguous),
        ((202, {}, b""), OutcomeUnknown),
        ((401, {}, b""), Permanent),
    ],
)
def test_only_a_refusal_proves_that_a_tool_did_not_run(system, answer, fault):
    with pytest.raises(fault) as caught:
        execute(stand_in(system, lambda request: answer))
    assert caught.type is fault
    assert len(system.seen) == 2


STREAM = (
    b': hello\r\n\r\nid: 1\r\ndata:\r\n\r\ndata: {"method": "notifications/progress"}\r\n\r\n'
    b'event: message\r\ndata: {"id": 2,\r\ndata: "result": {"content": [], "structuredContent": {"a": 1}}}\r\n\r\n'
)


def test_a_stream_is_read_up_to_its_response_however_it_is_split(system):
    unfinished = (200, {"Content-Type": "text/event-stream", "Content-Length": 99_999}, STREAM)
    assert execute(stand_in(system, lambda request: unfinished)) == {"a": 1}
    for cut in range(1, len(STREAM)):
        events = _Events()
        assert json.loads(events.feed(STREAM[:cut]) or events.feed(STREAM[cut:]))["id"] == 2


def test_a_handshake_that_breaks_off_is_not_delivered(system):
    system.answer = None
    with pytest.raises(NotDelivered):
        execute(connector(system.url))
    assert [json.loads(seen.body)["method"] for seen in system.seen] == ["server/discover"]


@pytest.mark.parametrize("keys", [{"command": "npx"}, {"url": "stdio:npx"}, {"headers": {"Mcp-Session-Id": "1"}}])
def test_it_takes_a_url_and_never_a_command(keys):
    with pytest.raises(BadConfig, match=next(iter(keys))):
        read(McpConfig, {"url": "http://127.0.0.1/mcp"} | keys)


def test_a_command_leads_to_the_recipe(committed_db, tmp_path):
    with pytest.raises(BadConfig, match=r"connectors\.files\.command.*mcp-proxy.*docs/connectors/mcp\.md"):
        apply_yaml(tmp_path, "connectors: {files: {type: mcp, command: npx, args: [server]}}")


def test_tools_are_held_until_classified_and_a_dead_server_hides_no_others(company, client, wikis, tmp_path):
    wiki = wikis["current"]
    with closing(Relay(wiki.port)) as relay:
        apply_yaml(tmp_path, f"connectors: {{dead: {{type: mcp, url: 'http://127.0.0.1:{relay.port}/mcp'}}}}")
        relay.silent = True
        add_in_admin(company, client, "mcp", "wiki", url=wiki.url)
        company.tool("dead.pages_read", risk="read", timeout="100ms")
        company.tool("wiki.pages_read", risk="read")
        agent, home = company.agent("dead.pages_read", "wiki.pages_read", "wiki.save", hide=["editor"]), {"title": "a"}
        assert agent.call("dead.pages_read", home).code == "timeout"
        assert set(agent.tools()) == {"dead.pages_read", "wiki.pages_read", "wiki.save"}
        assert agent.call("wiki.pages_read", home)["result"] == home
        assert agent.call("wiki.save", home)["status"] == "pending_approval"


@pytest.fixture
def writer(company, wikis):
    services.save_connector("wiki", "mcp", {"url": wikis["current"].url}, {}, by="operator")
    company.tool("wiki.save", risk="write")
    return company.agent("wiki.save", hide=["editor"])


def test_hide_reaches_json_that_a_tool_returns_as_a_string(writer):
    assert writer.call("wiki.save", {"title": "a"})["result"] == {"title": "a"}


def test_a_tool_that_crashes_may_have_acted(writer, wikis):
    before = wikis["current"].saved.count("crash")
    errors = [writer.call("wiki.save", {"title": "crash"}, idempotency_key="k")["error"] for _ in range(2)]
    assert [(error["retryable"], error["may_have_acted"]) for error in errors] == [(False, True)] * 2
    assert wikis["current"].saved.count("crash") == before + 1
    assert writer.call("wiki.save", {"title": "locked"}).code == "upstream_rejected"


def test_a_server_without_sessions_has_none_to_forget(system):
    def answer(request):
        failure = {"id": request["id"], "error": {"code": -32603, "message": "It broke half way."}}
        return (400, {}, json.dumps(failure).encode()) if request["id"] > 2 else {"result": {"content": []}}

    async def work():
        await adapter.execute(invocation)
        with pytest.raises(OutcomeUnknown):
            await adapter.execute(invocation)

    adapter, invocation = stand_in(system, answer), Invocation({"name": "it", "headers": {}}, {})
    using(adapter, work)


@pytest.fixture
def bank(company, system):
    """A server with sessions, which says 400 to one that it does not know. `bank.failure` follows each payment."""

    def serve(seen):
        if seen.method != "POST":
            return 200, {}, b""
        request = json.loads(seen.body)
        status, answer = 200, {"result": {"content": []}}
        if request["method"] == "initialize":
            system.session, answer = f"s{len(system.seen)}", {"result": {"protocolVersion": "2025-11-25"}}
        elif seen.headers.get("mcp-session-id") != system.session:
            status, answer = 400, {"error": {"code": -32000, "message": "Bad Request"}}
        elif request["method"] == "tools/list":
            answer = {"result": {"tools": [entry("pay")]}}
        elif request["method"] == "tools/call":
            system.payments += 1
            status, answer = system.failure or (status, answer)
        return status, {"Mcp-Session-Id": system.session}, json.dumps({"id": request.get("id"), **answer}).encode()

    system.answer, system.session, system.payments, system.failure = serve, "none", 0, None
    services.save_connector("bank", "mcp", {"url": system.url}, {}, by="operator")
    company.tool("bank.pay", risk="write")
    return system


@pytest.mark.parametrize(("status", "more"), [(400, {}), (400, {"id": None}), (404, {})])
def test_a_write_is_not_sent_again_because_its_error_speaks_of_a_session(company, bank, status, more):
    agent = company.agent("bank.pay")
    assert agent.call("bank.pay")["status"] == "succeeded"
    bank.failure = status, {"error": {"code": -32000, "message": "Could not close the database session."}, **more}
    assert agent.call("bank.pay")["status"] == "failed"
    assert bank.payments == 2


def test_a_write_goes_through_once_after_a_server_that_says_400_has_restarted(company, bank):
    agent = company.agent("bank.pay")
    assert agent.call("bank.pay")["status"] == "succeeded"
    bank.session = "none"
    assert agent.call("bank.pay")["status"] == "succeeded"
    assert bank.payments == 2
