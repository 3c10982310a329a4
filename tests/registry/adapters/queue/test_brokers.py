"""Against real brokers. RabbitMQ is slow to start, so all that needs it is in this file."""

import asyncio
import json
import threading
from contextlib import closing
from decimal import Decimal
from uuid import uuid4

import kombu
import pytest
import redis

from audit import exactjson
from reach_project.acceptance import AdapterSuite, Subject
from reach_project.acceptance.relay import Relay
from registry import adapters, services
from registry.adapters.base import Invocation, Limits, NotDelivered, OutcomeUnknown, Permanent, Temporary
from tests import brokers
from tests.registry.adapters.conftest import using
from tests.registry.adapters.test_auth import identity

SCHEMA = {"properties": {"id": {"type": "integer"}, "amount": {"type": "number"}, "note": {"type": "string"}}}


class Site:
    """A broker, and a consumer's view of it."""

    def __init__(self, scheme, broker, ca):
        self.scheme, self.broker, self.ca, self.lock = scheme, broker, ca, threading.Lock()
        self.connection = kombu.Connection(f"{scheme}://{broker.user}:{broker.password}@127.0.0.1:{broker.port}")
        self.channel = self.connection.default_channel

    def queue(self, **arguments):
        self.channel.queue_declare(name := uuid4().hex, auto_delete=False, arguments=arguments)
        return name

    def count(self, queue):
        with self.lock:
            if self.scheme == "redis":
                return self.channel.client.llen(queue)
            return self.channel.queue_declare(queue, passive=True).message_count

    def take(self, queue):
        return self.channel.basic_get(queue, no_ack=True)

    def config(self, port=None, tls=False, **message):
        url = f"{self.scheme}{'s' * tls}://{self.broker.user}@127.0.0.1:{port or self.broker.port}"
        return {"url": url, "password": {"secret": "password"}, "messages": {"ship": {"schema": SCHEMA, **message}}}

    def adapter(self, config, password=None):
        kind = adapters.load("queue")
        return kind(kind.config_class.model_validate(config), {"password": password or self.broker.password}, Limits())


async def ship(adapter, params=None, **more):
    (tool,) = (await adapter.describe(None)).tools
    return await adapter.execute(Invocation(tool.operation, params or {"id": 1}, **{"timeout": 20} | more))


def publish(site, config, password=None):
    adapter = site.adapter(config, password)
    return using(adapter, lambda: ship(adapter))


def started(start, scheme, tmp_path_factory):
    folder, (cert, key) = tmp_path_factory.mktemp(scheme), identity()
    (folder / "cert").write_text(cert)
    (folder / "key").write_text(key)
    with start(folder, (folder / "cert", folder / "key")) as broker:
        site = Site(scheme, broker, cert)
        yield site
        site.connection.release()


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    yield from started(brokers.rabbitmq, "amqp", tmp_path_factory)


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    yield from started(brokers.redis, "redis", tmp_path_factory)


@pytest.fixture(params=["rabbit", "lists"])
def site(request):
    return request.getfixturevalue(request.param)


class TestBrokers(AdapterSuite):
    test_the_systems_refusal_is_business = None  # A broker never judges what a message says.

    @pytest.fixture
    def subject(self, site):
        queue = site.queue()
        return Subject(
            type="queue",
            port=site.broker.port,
            config=lambda port: site.config(port, queue=queue),
            secrets={"password": site.broker.password},
            write=("ship", {"id": 7}),
            count=lambda: site.count(queue),
        )


def test_a_consumer_gets_the_exact_message_and_who_sent_it(site, company):
    queue, other = site.queue(), site.queue()
    connector, _ = services.save_connector("bus", "queue", site.config(queue=queue), {}, confirm=True, by="operator")
    services.set_connector_secret(connector, "password", site.broker.password, by="operator")
    agent = company.agent("bus.ship", session={"user": "安娜", "tenant": "north"})
    assert agent.call("bus.ship", {"id": 1, "queue": other, "routing_key": other}).code == "invalid_params"
    params = {"id": 2**70, "amount": Decimal("12345678901234567890.10"), "note": "é\r\nX-Reach-User: ben"}
    answer = agent.call("bus.ship", params)
    assert answer["result"] == {"published": True, "message_id": answer["id"]}

    message = site.take(queue)
    assert exactjson.loads(message.body) == params and (site.count(queue), site.count(other)) == (0, 0)
    assert (message.properties["message_id"], message.properties["delivery_mode"]) == (answer["id"], 2)
    headers = dict(message.headers)
    assert answer["trace_id"] in headers.pop("traceparent")
    assert headers == {
        "X-Reach-Call-Id": answer["id"],
        "X-Reach-Agent": "helpdesk",
        "X-Reach-User": "%E5%AE%89%E5%A8%9C",
        "X-Reach-Tenant": "north",
    }


def test_many_calls_share_a_few_connections_and_outlive_a_closed_one(site):
    queue = site.queue()

    async def work():
        await asyncio.gather(*(ship(adapter, {"id": number}) for number in range(30)))
        assert 0 < len(relay.clients) <= 3
        for client in list(relay.clients):
            client.shutdown(1)  # As a broker that restarts.
        await ship(adapter, {"id": 30})

    with closing(Relay(site.broker.port)) as relay:
        adapter = site.adapter(site.config(relay.port, queue=queue) | {"connections": 3})
        using(adapter, work)
    assert sorted(json.loads(site.take(queue).body)["id"] for _ in range(site.count(queue))) == list(range(31))


def test_a_call_that_gave_up_while_it_waited_for_a_connection_is_never_sent(site):
    queue = site.queue()

    async def work():
        stuck = asyncio.create_task(ship(adapter))
        assert await asyncio.to_thread(relay.struck.wait, 20)
        with pytest.raises(NotDelivered):
            await ship(adapter, timeout=0.05)
        stuck.cancel()
        await ship(adapter)

    with closing(Relay(site.broker.port)) as relay:
        relay.lose_reply(lambda: site.count(queue) > 0, then="hang")
        adapter = site.adapter(site.config(relay.port, queue=queue) | {"connections": 1})
        using(adapter, work)
    assert site.count(queue) == 2


def test_a_wrong_password_is_permanent(site):
    with pytest.raises(Permanent, match="credentials"):
        publish(site, site.config(queue=site.queue()), "not-the-password")


def test_tls_needs_a_trusted_certificate_for_that_name(site):
    config = site.config(site.broker.tls_port, tls=True, queue=(queue := site.queue()))
    for bad in (config, config | {"ca": site.ca, "url": config["url"].replace("127.0.0.1", "localhost")}):
        with pytest.raises(NotDelivered, match="not trusted"):
            publish(site, bad)
    publish(site, config | {"ca": site.ca})
    assert site.count(queue) == 1


def test_rabbitmq_routes_by_key_and_says_when_it_cannot(rabbit):
    queue, full = rabbit.queue(), rabbit.queue(**{"x-max-length": 0, "x-overflow": "reject-publish"})
    rabbit.channel.exchange_declare("private", "fanout", auto_delete=False)
    rabbit.channel.queue_bind(queue, "amq.topic", "orders.*")
    publish(rabbit, rabbit.config(exchange="amq.topic", routing_key="orders.new"))
    for place, kind, words in [
        ({"exchange": "amq.topic", "routing_key": "invoices.new"}, Permanent, "No queue takes"),
        ({"queue": "missing"}, Permanent, "No queue takes"),
        ({"exchange": "missing"}, Permanent, "no such exchange"),
        ({"exchange": "private"}, Permanent, "may not publish"),
        ({"queue": full}, OutcomeUnknown, "would not confirm"),
    ]:
        with pytest.raises(kind, match=words):
            publish(rabbit, rabbit.config(**place))
    assert rabbit.count(queue) == 1
    config = rabbit.config(queue=queue)
    with pytest.raises(Permanent, match="virtual host"):
        publish(rabbit, config | {"url": f"{config['url']}/missing"})


def test_redis_says_when_it_took_nothing(lists):
    with redis.Redis(port=lists.broker.port, host="127.0.0.1", password=lists.broker.password) as client:
        client.set("text", "kept")
        with pytest.raises(Permanent, match="not a list"):
            publish(lists, lists.config(queue="text"))
        client.config_set("maxmemory", 1)
        try:
            with pytest.raises(Temporary):
                publish(lists, lists.config(queue="full"))
        finally:
            client.config_set("maxmemory", 0)
        assert (client.get("text"), client.llen("full")) == (b"kept", 0)
