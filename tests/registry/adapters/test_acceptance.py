"""The REST adapter passes the acceptance suite, and an adapter with a flaw does not."""

import asyncio
import json
import socket
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from reach_project.acceptance import AdapterSuite, Subject
from reach_project.acceptance import subject as rigging
from reach_project.acceptance.relay import Relay
from registry import adapters
from registry.adapters.base import Business, Document, NotDelivered, OutcomeUnknown, Permanent, Preview, Result
from registry.adapters.rest.adapter import RestAdapter
from tests.system import ERP

TOKEN = "s3cret-of-the-erp"


def status(seen):
    if seen.method == "DELETE":
        return 404
    return 500 if b"crash" in seen.body else 200


@pytest.fixture
def subject(system):
    system.answer = lambda seen: (status(seen), {}, b"{}")
    return Subject(
        type="rest",
        port=system.server_port,
        config=lambda port: {"base_url": f"http://127.0.0.1:{port}", "auth": {"type": "bearer", "secret": "token"}},
        secrets={"token": TOKEN},
        document=Document("api.json", {"api.json": json.dumps(ERP).encode()}),
        write=("replaceOrder", {"id": 7, "body": {"note": "rush"}}),
        read=("getOrder", {"id": 7}),
        refused=("cancelOrder", {"id": 8}),
        crashing=("replaceOrder", {"id": 7, "body": {"note": "crash"}}),
        count=lambda: sum(seen.method == "PUT" for seen in system.seen),
    )


class TestRest(AdapterSuite):
    pass


def mistaking(kind, wrong):
    class Mistaken(RestAdapter):
        async def execute(self, invocation):
            try:
                return await super().execute(invocation)
            except kind:
                raise wrong from None

    return Mistaken


class SendsAgain(RestAdapter):
    async def execute(self, invocation):
        with suppress(OutcomeUnknown):
            return await super().execute(invocation)
        await super().execute(invocation)
        raise OutcomeUnknown("Lost.")


class IgnoresDeadlines(RestAdapter):
    async def execute(self, invocation):
        return await super().execute(replace(invocation, timeout=60))


class SwallowsCancellation(RestAdapter):
    async def execute(self, invocation):
        with suppress(asyncio.CancelledError):
            return await super().execute(invocation)
        return Result(None)


class Leaks(RestAdapter):
    async def check(self):
        self.forgotten = socket.create_connection(("127.0.0.1", int(self.config.base_url.rpartition(":")[2])))


class ActsInPreview(RestAdapter):
    async def preview(self, invocation):
        await self.execute(invocation)
        return await super().preview(invocation)


class ShowsItsSecret(RestAdapter):
    async def preview(self, invocation):
        return Preview("PUT", f"Authorization: {self.secrets['token']}")


class RefersOutside(RestAdapter):
    async def describe(self, document):
        found = await super().describe(document)
        return replace(found, tools=[replace(tool, output_schema={"$ref": "order.json"}) for tool in found.tools])


@pytest.mark.parametrize(
    ("flawed", "check", "complaint"),
    [
        (mistaking(OutcomeUnknown, NotDelivered("Lost.")), "a_lost_reply", "OutcomeUnknown"),
        (mistaking(NotDelivered, OutcomeUnknown("Lost.")), "nothing_listening", "NotDelivered"),
        (mistaking(NotDelivered, NotDelivered(f"No {TOKEN}.")), "nothing_listening", "holds a secret"),
        (mistaking(Business, Permanent("No.")), "the_systems_refusal", "Business"),
        (mistaking(OutcomeUnknown, Business("No.")), "a_crash_after", "The system acted"),
        (SendsAgain, "a_lost_reply", "2 == 1"),
        (IgnoresDeadlines, "a_silent_system", "past its deadline"),
        (SwallowsCancellation, "a_cancelled_call", "swallowed"),
        (Leaks, "a_write_happens_once", "open after `aclose`"),
        (ActsInPreview, "a_preview", "had an effect"),
        (ShowsItsSecret, "a_preview", "holds a secret"),
        (RefersOutside, "tools_have", "order.json"),
    ],
)
def test_the_suite_finds_a_flaw(subject, monkeypatch, flawed, check, complaint):
    monkeypatch.setattr(adapters, "load", lambda name: flawed)
    (name,) = (name for name in dir(AdapterSuite) if name.startswith(f"test_{check}"))
    with closing(Relay(subject.port)) as relay:
        rig = rigging.Rig(subject, relay.port, relay)
        if flawed in (IgnoresDeadlines, Leaks):  # These are found by waiting.
            monkeypatch.setattr(rigging, "PATIENCE", 1)
        with pytest.raises((AssertionError, ValueError), match=complaint):
            getattr(AdapterSuite(), name)(rig)
