"""What an adapter's author supplies, and the rig that the checks drive it with."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from audit import exactjson
from reach_project.acceptance.relay import HOST, Relay
from registry import adapters
from registry.adapters.base import JSON, Adapter, Document, Fault, Invocation, Limits, Result

PATIENCE = 10.0  # Seconds after which something that should be prompt counts as never happening.

Sample = tuple[str, JSON]  # A tool's name, without the connector's, and its parameters.
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Subject:
    """An adapter, and a real system on loopback for it to reach."""

    type: str  # The name of its entry point.
    config: Callable[[int], JSON]  # The connector's keys, for a system at this port of 127.0.0.1.
    write: Sample  # No check needs it to take effect twice.
    count: Callable[[], int]  # How many writes the system has carried out. Other threads call it too.
    port: int = 0  # Where the system listens.
    read: Sample | None = None
    refused: Sample | None = None  # Valid by its schema, and the system says no.
    crashing: Sample | None = None  # A write that the system carries out, and then answers with an error.
    secrets: Mapping[str, str] = field(default_factory=dict)
    document: Document | None = None
    limits: Limits = field(default_factory=Limits)
    user: str = "ana"
    tenant: str = "north"


class Rig:
    """One adapter that has not connected yet, behind a relay where its system has a port."""

    def __init__(self, subject: Subject, port: int, relay: Relay | None) -> None:
        self.subject, self.port, self._relay = subject, port, relay
        self.adapter = self.build(port)
        described = self.run(lambda: self.adapter.describe(subject.document))
        self.specs, self.adapter = described.tools, self.build(port)
        self._before = subject.count()

    @property
    def relay(self) -> Relay:
        assert self._relay, "Give the subject a `port`, or subclass LocalAdapterSuite."
        return self._relay

    def build(self, port: int) -> Adapter[Any]:
        kind = adapters.load(self.subject.type)
        config = kind.config_class.model_validate(self.subject.config(port))
        return kind(config, self.subject.secrets, self.subject.limits)

    def writes(self) -> int:
        return self.subject.count() - self._before

    def invocation(self, sample: Sample, timeout: float = PATIENCE / 2) -> Invocation:
        name, params = sample
        operations = {spec.name: spec.operation for spec in self.specs}
        assert name in operations, "A sample names a tool that the adapter does not describe."
        # The gateway stores an operation as JSON, and parses parameters from it.
        operation, params = exactjson.loads(exactjson.dumps([operations[name], params]))
        who = self.subject
        return Invocation(operation, params, str(uuid.uuid4()), "acceptance", who.user, who.tenant, timeout=timeout)

    def execute(self, sample: Sample, timeout: float = PATIENCE / 2) -> Awaitable[Result]:
        return self.adapter.execute(self.invocation(sample, timeout))

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work in a loop of its own, and close the adapter, which must leave no connection or task behind."""

        async def whole() -> T:
            try:
                found = await promptly(work(), "The adapter kept on past its deadline.")
            finally:
                await promptly(self.adapter.aclose(), "`aclose` does not return.")
            await until(lambda: not (self._relay and self._relay.clients), "A connection is open after `aclose`.")
            await until(lambda: len(asyncio.all_tasks()) == 1, "A task still runs after `aclose`.")
            return found

        return asyncio.run(whole())

    async def fault(self, work: Awaitable[object]) -> Fault:
        """The fault that the work must end in, whose words agents may read."""
        try:
            await work
        except Fault as fault:
            said = f"{fault} {getattr(fault, 'body', '')}"
            assert str(fault), "A fault needs a message."
            assert not self.secrets_in(said), "A fault holds a secret."
            assert HOST not in str(fault), "A fault's message holds the system's address."
            return fault
        raise AssertionError("It succeeded, and should have raised a Fault.")

    def secrets_in(self, text: str) -> list[str]:
        return [name for name, value in self.subject.secrets.items() if value in text]


async def promptly(work: Awaitable[T], otherwise: str) -> T:
    task = asyncio.ensure_future(work)
    done, _ = await asyncio.wait([task], timeout=PATIENCE)
    task.cancel()
    assert done, otherwise
    return task.result()


async def until(condition: Callable[[], object], otherwise: str) -> None:
    give_up = time.monotonic() + PATIENCE / 2
    while not condition():
        assert time.monotonic() < give_up, otherwise
        await asyncio.sleep(0.005)
