"""Every way of being given data, with every way of sending it, across two processes."""

import json
import os
import random
import socket
import subprocess
import sys
from itertools import count, product
from types import SimpleNamespace

import httpx
import pytest

from gateway.models import Call
from permissions import memory
from permissions.models import Session
from registry import services
from tests.gateway.labels.conftest import read
from tests.harness import Client, at_once, work

SEED = 19
LIMITS = {"session": "9999/min", "tool": "9999/min", "agent": "99999/min", "tokens": "9999/min", "open_approvals": 9999}
KEYS = count()
WORDS = {"web": "poison", "erp": "salary"}


def key():
    return {"idempotency_key": f"key-{next(KEYS)}"}


def mcp(client, name, arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    headers = client.headers | {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
    return client.web.http.post("/mcp", json=message, headers=headers).text


def on(web, client):
    """The same session, at that process."""
    same = object.__new__(Client)
    vars(same).update(vars(client), web=web)
    return same


def replying(word):
    def reply(seen):
        return {
            "/orders/2": (422, {"why": word}),
            "/orders/3": (200, {}, {"Location": f"/{word}"}),
            "/orders/4": {word: 1},
            "/orders": (200, [], {"Link": f'</orders?customer_id={word}>; rel="next"'}),
        }.get(seen.path, {"text": word})

    return reply


class Reads:
    """Each gives `me` what a system said. `other` is another session of the same user."""

    def result(me, other, system):
        return read(me, f"{system}.getOrder")

    def over_mcp(me, other, system):
        return mcp(me, f"{system}__getOrder", {"id": 1})

    def error(me, other, system):
        return me.call(f"{system}.getOrder", {"id": 2})

    def header(me, other, system):
        return me.call(f"{system}.getOrder", {"id": 3})

    def next_page(me, other, system):
        return me.call(f"{system}.listOrders")

    def cache(me, other, system):
        other.call(f"{system}.getFile", {"name": "a"})
        cached = me.call(f"{system}.getFile", {"name": "a"})
        assert "From the cache" in cached["notices"][0]
        return cached

    def poll(me, other, system):
        return me.poll(read(other, f"{system}.getOrder", **key()))

    def polled_error(me, other, system):
        return me.poll(other.call(f"{system}.getOrder", {"id": 2}, **key()))

    def replay(me, other, system):
        same = key()
        read(other, f"{system}.getOrder", **same)
        return read(me, f"{system}.getOrder", **same)

    def listing(me, other, system):
        same = key()
        read(other, f"{system}.getOrder", **same)
        return me.get("/v1/calls", **same)

    def part(me, other, system):
        return mcp(me, "reach_result", {"id": read(other, f"{system}.getOrder", **key())["id"], "path": "text"})

    def missing_part(me, other, system):
        call = other.call(f"{system}.getOrder", {"id": 4}, **key())
        return me.post(f"/v1/calls/{call['id']}/result", b'{"path": "nowhere"}')

    def workflow(me, other, system):
        return me.call(f"flows.read_{system}")

    def polled_workflow(me, other, system):
        return me.poll(other.call(f"flows.read_{system}"))


class Sends:
    def write(me, note):
        return me.call("out.updateOrder", {"id": 1, "body": {"note": note}})

    def keyed_and_queued(me, note):
        return me.call("out.updateOrder", {"id": 1, "body": {"note": note}}, mode="async", **key())

    def over_mcp(me, note):
        return mcp(me, "out__updateOrder", {"id": 1, "body": {"note": note}})

    def fetch(me, note):
        return me.call("out.getFile", {"name": note})

    def lookup(me, note):
        return me.call("erp.updateOrder", {"id": 1, "body": {"note": note}})

    def step(me, note):
        return me.call("flows.send", {"note": note})

    def queued_step(me, note):
        return me.call("flows.send", {"note": note}, mode="async")


def ways(group):
    return [way for name, way in vars(group).items() if not name.startswith("_")]


@pytest.fixture
def agent(company, systems):
    flows = {
        "send": {
            "params": {"note": {"type": "string"}},
            "steps": [{"name": "s", "tool": "out.updateOrder", "params": {"id": 1, "body": {"note": "params.note"}}}],
        }
    }
    tools = ["out.updateOrder", "out.getFile", "flows.send"]
    for name, word in WORDS.items():
        getattr(systems, name).reply = replying(word)
        company.tool(f"{name}.getFile", cache="1h", facts=["text"])
        flows[f"read_{name}"] = {"steps": [{"name": "s", "tool": f"{name}.getOrder", "params": {"id": 1}}]}
        tools += [f"{name}.getOrder", f"{name}.listOrders", f"{name}.getFile", f"flows.read_{name}"]
    services.save_connector("flows", "workflow", {"workflows": flows}, {}, by="operator")
    company.tool("out.getFile", labels=["outbound", "public"])
    client = company.agent(*tools, settings={"user": "asserted", "limits": LIMITS}, session={"user": "ana"})
    require = {"tool": "out.getFile", "params": {"name": "params.body.note"}, "when": "true"}
    company.grant("helpdesk", "erp.updateOrder", require=require)
    return client


@pytest.fixture
def other_process(web):
    """A second gateway on the same database, which shares no memory with this one."""
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "reach_project.settings"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "reach_project.asgi:application", "--fd", str(descriptor)]
        process = subprocess.Popen([*command, "--log-level", "warning"], env=env, pass_fds=[descriptor])
    with process, httpx.Client(base_url=address, timeout=60, trust_env=False) as http:
        try:
            yield SimpleNamespace(url=address, http=http)
        finally:
            process.terminate()


def carried(systems):
    return " ".join(f"{seen.path} {seen.body}" for seen in systems.out.seen)


def give(way, me, other, system):
    answer = way(me, other, system)
    assert WORDS[system] in json.dumps(answer), (way.__name__, answer)


@pytest.mark.slow
def test_every_way_of_sending_works_with_no_labels(agent, systems):
    for way in ways(Sends):
        way(agent.session(user="ana"), f"clean-{way.__name__}.")
    work()
    assert [way.__name__ for way in ways(Sends) if f"clean-{way.__name__}." not in carried(systems)] == []


@pytest.mark.slow
def test_no_way_of_reading_and_sending_sheds_a_label(agent, systems, web, other_process):
    chance, webs = random.Random(SEED), [web, other_process]
    for reading, system in product(ways(Reads), WORDS):
        me, here = agent.session(user="ana"), chance.choice(webs)
        # Both processes have seen the session with no labels, and must each find out that this has changed.
        for each in webs:
            on(each, me).get("/v1/calls", status="queued")
        other_system = next(name for name in WORDS if name != system)
        reads = [(reading, system, here), (chance.choice(ways(Reads)), other_system, chance.choice(webs))]
        at_once_or_raise([(give, way, on(at, me), agent.session(at, user="ana"), name) for way, name, at in reads])
        note = f"leak-{reading.__name__}-{system}"
        at_once_or_raise([(way, on(chance.choice(webs), me), f"{note}-{way.__name__}") for way in ways(Sends)])
    work()
    assert carried(systems) == ""
    held = Call.objects.filter(status="pending_approval").count()
    assert held == len(ways(Reads)) * len(WORDS) * len(ways(Sends))


def at_once_or_raise(jobs):
    for result in at_once(*(lambda job=job: job[0](*job[1:]) for job in jobs)):
        if isinstance(result, Exception):
            raise result


@pytest.mark.slow
def test_a_send_that_races_reads_in_another_process_never_carries_them(agent, systems, web, other_process):
    chance = random.Random(SEED)
    for turn in range(6):
        me, given = agent.session(user="ana"), []
        reading, sending = chance.choice(ways(Reads)), chance.choice(ways(Sends))
        Reads.result(me, None, "web")

        def reader(me=me, given=given, reading=reading):
            try:
                give(reading, me, agent.session(user="ana"), "erp")
            finally:
                given.append("salary")

        def sender(me=me, given=given, sending=sending, turn=turn):
            for number in count():
                note = "".join(given)
                sending(on(other_process, me), f"{note}-{turn}-{number}")
                if note:
                    return

        at_once_or_raise([(reader,), (sender,)])
    work()
    assert "salary" not in carried(systems)


def test_what_is_read_again_after_clearing_is_remembered_again(agent):
    session = Session.objects.get(pk=agent.session_id)
    queued = agent.call("web.getFile", {"name": "a"}, mode="async")
    work()
    assert memory.labels_of([session.memory]) == set()

    for again in (lambda: agent.poll(queued), lambda: agent.get("/v1/facts"), lambda: read(agent, "web.getOrder")):
        assert "poison" in json.dumps(again())
        assert memory.labels_of([session.memory]) == {"untrusted"}
        memory.clear(session, by="operator")
