"""The XML-RPC adapter, against Python's own server."""

import json
import threading
from datetime import datetime
from decimal import Decimal
from xmlrpc.client import Fault, dumps
from xmlrpc.server import SimpleXMLRPCServer

import pytest

from reach_project.acceptance import AdapterSuite, Subject
from registry import services
from registry.adapters.base import BadConfig, Business, Limits, OutcomeUnknown
from registry.adapters.xmlrpc.adapter import XmlRpcAdapter
from registry.adapters.xmlrpc.config import XmlRpcConfig
from registry.settings import plain, read
from tests.registry.adapters.conftest import accepts, add_in_admin, apply_yaml, call, tools_of

PASSWORD = "p<ss & word"
METHODS = {
    "stock.level": {"risk": "read", "params": [{"name": "sku"}]},
    "stock.take": {"params": [{"secret": "password"}, {"name": "sku"}, {"name": "count", "type": "int"}]},
}


@pytest.fixture
def stock():
    def level(sku):
        """How many there are."""
        return 10 - len(server.taken)

    def take(password, sku, count):
        if (password, sku) != (PASSWORD, "nail"):
            raise Fault(4, f"No {sku} for {password}.")
        server.taken.append(count)
        if not count:
            raise Fault(2, "Division by zero")
        return True

    with SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False, allow_none=True, use_builtin_types=True) as server:
        server.taken, server.kept, server.url = [], [], f"http://127.0.0.1:{server.server_address[1]}/RPC2"
        server.register_function(level, "stock.level")
        server.register_function(take, "stock.take")
        server.register_function(lambda *args: server.kept.append(args), "keep")
        server.register_function(lambda *args: args, "echo")
        server.register_introspection_functions()
        server.register_multicall_functions()
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def config(methods, url="http://127.0.0.1"):
    """As it comes back from storage."""
    stored = json.dumps(plain(read(XmlRpcConfig, {"base_url": url, "methods": methods})), sort_keys=True)
    return read(XmlRpcConfig, json.loads(stored))


def connector(url, methods):
    return XmlRpcAdapter(config(methods, url), {"password": PASSWORD}, Limits(nesting=5))


def tool(method, *params):
    return tools_of(connector("http://127.0.0.1", {"it": {"method": method, "params": params}}))["it"]


def send(server, spec, params=None):
    return call(connector(server.url, METHODS), spec, params).value


def answered(system, value, prologue=""):
    body = f"{prologue}<methodResponse><params><param><value>{value}</value></param></params></methodResponse>"
    system.answer = (200, {"Content-Type": "text/xml"}, body.encode("latin-1"))
    return send(system, tool("any"))


class TestXmlRpc(AdapterSuite):
    @pytest.fixture
    def subject(self, stock):
        return Subject(
            type="xmlrpc",
            port=stock.server_address[1],
            config=lambda port: {"base_url": f"http://127.0.0.1:{port}/RPC2", "methods": METHODS},
            secrets={"password": PASSWORD},
            write=("stock_take", {"sku": "nail", "count": 1}),
            read=("stock_level", {"sku": "nail"}),
            refused=("stock_take", {"sku": "bolt", "count": 1}),
            crashing=("stock_take", {"sku": "nail", "count": 0}),
            count=lambda: len(stock.taken),
        )


def test_values_reach_the_server_as_their_declared_types_and_in_order(stock):
    line = {"type": "struct", "fields": {"at": "datetime", "scan": "base64", "price": "double"}}
    spec = tool(
        "keep",
        {"name": "z", "type": "int"},
        {"value": [Decimal("1.5"), False]},
        {"name": "lines", "type": "array", "items": line},
        {"name": "a", "type": "any"},
        {"name": "note", "required": False},
    )
    lines = [{"at": "2027-01-31T09:30:00", "scan": "AP8=", "price": 3}]
    text = "</string></value>&amp;\r\n 订单 "
    send(stock, spec, {"z": 2**63 - 1, "lines": lines, "a": {text: [text, None, Decimal("0.5")]}})
    sent = [{"at": datetime(2027, 1, 31, 9, 30), "scan": b"\x00\xff", "price": 3.0}]
    assert repr(stock.kept) == repr([(2**63 - 1, [1.5, False], sent, {text: [text, None, 0.5]})])


def test_dates_and_binary_come_back_as_they_went(stock):
    spec = tool("echo", {"name": "at", "type": "datetime"}, {"name": "scan", "type": "base64"})
    params = {"at": "2027-01-31T09:30:00", "scan": "AP8A" * 100}
    assert send(stock, spec, params) == list(params.values())
    assert not accepts(spec, params | {"at": "2027-01-31T09:30:00+08:00"})


@pytest.mark.parametrize(
    ("declared", "value", "complaint"),
    [
        ("int", 2**63, "too large"),
        ("string", "bell\x07", "control character"),
        ("struct", {"bell\x07": 1}, "control character"),
        ("datetime", "2027-02-30T00:00:00", "not a real date"),
        ("base64", "</base64>", "not base64"),
    ],
)
def test_what_xml_rpc_cannot_carry_is_refused_before_it_is_sent(declared, value, complaint):
    (problem,) = XmlRpcAdapter.vet(tool("keep", {"name": "x", "type": declared}).operation, {"x": value})
    assert problem.param == "x" and complaint in problem.problem


def test_a_parameter_cannot_slide_into_the_place_of_one_left_out():
    spec = tool("keep", {"name": "a", "required": False}, {"name": "b", "required": False})
    assert [problem.param for problem in XmlRpcAdapter.vet(spec.operation, {"b": "1"})] == ["a"]


@pytest.mark.parametrize(
    ("xml", "value"),
    [
        ("<i8>9223372036854775807</i8>", 2**63 - 1),
        ("<double>0.10000000000000000001</double>", Decimal("0.10000000000000000001")),
        ("<double>NaN</double>", "NaN"),
        (" caf\xe9 ", " café "),
        ('<ex:nil xmlns:ex="urn:extensions"/>', None),
        ("<struct><member><value><boolean>1</boolean></value><name>a</name></member></struct>", {"a": True}),
    ],
)
def test_replies_are_read_exactly(system, xml, value):
    assert answered(system, xml, '<?xml version="1.0" encoding="ISO-8859-1"?>') == value


@pytest.mark.parametrize(
    "xml",
    [
        "<int>x</int>",
        "<other/>",
        "<double>1e999999</double>",
        "<string>",
        "<array><data><value>" * 6 + "</value></data></array>" * 6,
    ],
    ids=lambda xml: xml[:20],
)
def test_a_reply_that_cannot_be_read_proves_nothing(system, xml):
    with pytest.raises(OutcomeUnknown):
        answered(system, xml)


def test_no_entity_is_expanded_or_fetched(system, tmp_path):
    (tmp_path / "private").write_text("private")
    for entity in ('"text"', f'SYSTEM "file://{tmp_path}/private"', f'SYSTEM "{system.url}/entity"'):
        with pytest.raises(OutcomeUnknown, match="not XML-RPC"):
            answered(system, "&e;", f"<!DOCTYPE methodResponse [<!ENTITY e {entity}>]>")
    assert [seen.method for seen in system.seen] == ["POST"] * 3


def test_a_fault_is_a_business_error_without_our_secret(stock):
    with pytest.raises(Business) as caught:
        send(stock, tools_of(connector(stock.url, METHODS))["stock_take"], {"sku": "bolt", "count": 1})
    assert caught.value.body == {"code": 4, "message": "No bolt for [secret]."}


def test_a_secret_is_bound_to_its_method_and_its_position():
    def destination(method, *params):
        return config({"it": {"method": method, "params": params}}).destination()

    secret, sku = {"secret": "password"}, {"name": "sku"}
    assert destination("take", secret, sku) == destination("take", secret, sku | {"description": "What."})
    assert destination("take", secret, sku) not in (destination("keep", secret, sku), destination("take", sku, secret))


def test_a_pattern_takes_methods_from_the_servers_list_as_high(stock):
    stock.funcs["system.methodSignature"] = lambda name: [["int", "string"]] if name == "stock.level" else "undef"
    tools = tools_of(connector(stock.url, {"*": {}, "stock.*": {"risk": "read"}, "stock.take": METHODS["stock.take"]}))
    risks = {name: spec.risk for name, spec in tools.items()}
    assert risks == {"echo": "high", "keep": "high", "stock_level": "read", "stock_take": "write"}
    assert tools["stock_level"].description == "How many there are."
    assert send(stock, tools["stock_level"], {"arg1": "nail"}) == 10
    assert send(stock, tools["echo"], {"args": [1, "a"]}) == [1, "a"]


@pytest.mark.parametrize(
    ("methods", "complaint"),
    [
        ({"orders.*": {}}, "lists no such method"),
        ({"system.multicall": {}}, "every other method"),
        ({"a": {"params": [{"name": "x", "value": 1}]}}, "exactly one of"),
        ({"a": {"params": [{"name": "x"}, {"name": "x"}]}}, "share a name"),
        ({"a": {"params": [{"name": "x", "required": False}, {"name": "y"}]}}, "only the last"),
        ({"a": {"params": [{"value": 2**70}]}}, "methods.a.params.0: its value is too large"),
    ],
)
def test_bad_methods_are_refused(stock, methods, complaint):
    with pytest.raises(BadConfig, match=complaint):
        tools_of(connector(stock.url, methods))


def test_a_server_without_introspection_says_so(stock):
    del stock.funcs["system.listMethods"]
    with pytest.raises(BadConfig, match="name each one"):
        tools_of(connector(stock.url, {"*": {}}))


def test_it_is_made_from_reach_yaml_and_from_the_admin(company, client, stock, tmp_path, monkeypatch):
    monkeypatch.setenv("REACH_SECRET_STOCK__PASSWORD", PASSWORD)
    keys = {"type": "xmlrpc", "base_url": stock.url, "methods": METHODS}
    apply_yaml(tmp_path, json.dumps({"connectors": {"stock": keys}}))
    add_in_admin(company, client, "xmlrpc", "listed", base_url=stock.url, methods='"stock.l*": {risk: read}')
    agent = company.agent("stock.stock_take", "listed.stock_level")
    assert agent.call("stock.stock_take", {"sku": "nail", "count": 2})["result"] is True
    assert agent.call("listed.stock_level", {"args": ["nail"]})["result"] == 9


def test_a_reply_is_read_in_its_encoding(system):
    body = "<methodResponse><params><param><value>安娜𠮷</value></param></params></methodResponse>"
    declared = '<?xml version="1.0" encoding="{}"?>\r\n' + body
    for media, data in [
        ("text/xml", declared.format("GB18030").encode("gb18030")),
        ("text/xml; charset=GB18030", body.encode("gb18030")),
        ("text/xml; charset=ISO-8859-1", declared.format("UTF-8").encode()),
        ("text/xml; charset=ISO-8859-1", body.encode("utf-8-sig")),
        ("text/xml", declared.format("UTF-16").encode("utf-16")),
    ]:
        system.answer = (200, {"Content-Type": media}, data)
        assert send(system, tool("any")) == "安娜𠮷"
    system.answer = (200, {"Content-Type": "text/xml"}, body.encode("gb18030"))
    with pytest.raises(OutcomeUnknown, match="encoding"):
        send(system, tool("any"))


def test_the_connectors_own_credential_is_removed_as_xml_spells_it(system):
    fault = Fault(4, f"No {PASSWORD}.")
    system.answer = (200, {"Content-Type": "text/xml"}, dumps(fault).encode())
    keys = {"base_url": system.url, "methods": {"any": {}}, "auth": {"type": "bearer", "secret": "token"}}
    with pytest.raises(Business) as caught:
        call(XmlRpcAdapter(read(XmlRpcConfig, keys), {"token": PASSWORD}, Limits()), tool("any"))
    assert caught.value.body["message"] == "No [secret]."


def test_a_method_that_crashes_may_have_acted(company, stock):
    stock.allow_none = False  # The server's default, under which `keep` acts and then cannot give its result.
    methods = {"keep": {}, "gone": {}, "look": {"method": "stock.level", "risk": "read"}}
    services.save_connector("stock", "xmlrpc", {"base_url": stock.url, "methods": methods}, {}, by="operator")
    agent = company.agent("stock.keep", budget={"max": 5, "per": "agent", "every": "1d"})
    company.grant("helpdesk", "stock.gone", "stock.look")
    assert [agent.call("stock.keep")["status"] for _ in range(2)] == ["unknown"] * 2 and len(stock.kept) == 1
    assert agent.call("stock.gone").code == "upstream_rejected"
    assert "TypeError" in agent.call("stock.look", retries=0)["error"]["upstream"]["message"]
