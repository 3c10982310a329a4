"""The base of the gateway's own tools, which `gateway.builtins` has."""

from abc import abstractmethod

from gateway.domain.answers import Outcome
from gateway.domain.calls import Authorized
from gateway.runtime.process import Gateway
from registry.adapters.base import JSON, Adapter, C, Config, Description, Document, Invocation, Permanent, Result


class BuiltInConfig(Config):
    def destination(self) -> JSON:
        return {}

    def route(self) -> JSON:
        return {}  # Each tool's version holds all of it, so a change to one leaves the others' approvals good.


class BuiltIn(Adapter[C]):
    """Describes and previews its tools as an adapter does. The pipeline calls `run` in place of `execute`."""

    preview_reads = False

    @classmethod
    @abstractmethod
    async def run(cls, gateway: Gateway, call: Authorized) -> Outcome:
        """How the call ends. An outcome of `running` parks it, until the call that it `waits_on` has ended."""

    @classmethod
    def always_calls(cls, operation: JSON) -> list[str]:
        """The names of the other tools that every call of this one goes on to call."""
        return []

    async def describe_offline(self, document: Document | None) -> Description | None:
        return await self.describe(document)

    async def check(self) -> None:
        """There is no system to be unhealthy."""

    async def execute(self, invocation: Invocation) -> Result:
        raise Permanent("Only the pipeline runs a built-in tool.")
