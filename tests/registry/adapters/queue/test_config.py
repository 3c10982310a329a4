import asyncio
import socket
import sys
from decimal import Decimal

import pytest

from registry import adapters
from registry.adapters.base import BadConfig, Invocation, Limits, Permanent
from registry.settings import plain, read
from tests.registry.adapters.conftest import accepts, using

SHIP = {"queue": "shipping", "schema": {"properties": {"id": {"type": "integer"}}}}


def adapter(url="amqp://reach@127.0.0.1:1/erp", limits=None, secrets=None, **message):
    kind = adapters.load("queue")
    config = read(kind.config_class, {"url": url, "messages": {"ship": SHIP | message}})
    return kind(config, secrets or {}, limits or Limits())


def tool(*args, **kwargs):
    return asyncio.run(adapter(*args, **kwargs).describe(None)).tools[0]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"url": "amqp://reach:hunter22@127.0.0.1"}, "must not hold a password"),
        ({"url": "amqp://127.0.0.1"}, "must name its user"),
        ({"url": "filesystem://127.0.0.1:1"}, "must look like"),
        ({"url": "redis+socket:///run/redis.sock"}, "must look like"),
        ({"url": "redis://127.0.0.1?credential_provider=os.getcwd"}, "no options"),
        ({"url": "amqp://reach@127.0.0.1/a;memory://"}, "no options"),
        ({"url": "redis://127.0.0.1:1", "queue": "", "exchange": "orders"}, "Redis has no exchanges"),
        ({"exchange": "orders"}, "either `queue`, or `exchange`"),
        ({"queue": "é" * 128}, "255 bytes"),
        ({"risk": "read"}, "'write' or 'high'"),
        ({"schema": {"type": "array"}}, "of an object"),
        ({"schema": {"$ref": "other.json"}}, "stands alone"),
    ],
)
def test_bad_configuration_names_its_cause(given, words):
    with pytest.raises(BadConfig, match=words) as refused:
        tool(**given)
    assert "hunter22" not in str(refused.value)


def test_a_message_is_closed_unless_its_schema_says_otherwise():
    for schema in (SHIP["schema"], {"allOf": [SHIP["schema"]]}):
        assert accepts(tool(schema=schema), {"id": 1}) and not accepts(tool(schema=schema), {"task": "x"})
    assert accepts(tool(schema={"additionalProperties": True}), {"task": "x"})


def test_a_schemas_numbers_stay_numbers_in_storage():
    config = adapter(schema={"properties": {"amount": {"minimum": Decimal("0.01")}}}).config
    assert type(config).model_validate(plain(config)) == config
    assert config.messages["ship"].shape["properties"]["amount"]["minimum"] == Decimal("0.01")


def test_another_destination_is_another_version_on_the_same_route():
    assert tool(queue="billing").operation != tool().operation
    assert adapter(queue="billing").config.route() == adapter().config.route()


@pytest.mark.parametrize(
    ("own", "url"),
    [
        ("redis://:pw@localhost:{port}/0", "redis://127.0.0.1:{port}/5"),
        ("pyamqp://a:pw@127.0.0.1:{port}//", "amqp://b:pw@localhost:{port}"),
        ("amqp://a@127.0.0.1:1/x;amqp://a@127.0.0.1:{port}/x", "amqp://b:pw@2130706433:{port}/%78"),
        ("", "redis://localhost:{port}"),
    ],
)
def test_it_cannot_point_at_the_gateways_own_broker_or_database(own, url):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        limits = Limits(
            own_broker=own.format(port=port), own_database={} if own else {"host": "127.0.0.1", "port": port}
        )
        connector = adapter({"secret": "url"}, limits, {"url": url.format(port=port)})
        with pytest.raises(BadConfig, match="gateway's own"):
            asyncio.run(connector.describe(None))
        with pytest.raises(Permanent, match="gateway's own"):
            using(connector, lambda: connector.execute(Invocation({"exchange": "", "routing_key": "celery"}, {})))
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_another_virtual_host_on_the_gateways_rabbitmq_is_allowed():
    limits = Limits(own_broker="amqp://a:hunter22@127.0.0.1:1/reach")
    assert tool(limits=limits).name == "ship" and "hunter22" not in repr(limits)


def test_redis_without_its_extra_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "registry.adapters.queue.redis", raising=False)
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(BadConfig, match=r"django-agent-reach\[redis\]"):
        tool("redis://127.0.0.1:1")
    assert tool().name == "ship"
