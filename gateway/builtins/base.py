from abc import abstractmethod

from gateway.domain.answers import Outcome
from gateway.domain.job import Job
from gateway.runtime.process import Gateway
from registry.adapters.base import JSON, Adapter, C, Config, Invocation, Permanent, Result


class BuiltInConfig(Config):
    def is_classified(self, tool: str, path: str) -> bool:
        """A card only asks a person, and each step of a workflow is decided with its own tool's risk."""
        return True

    def destination(self) -> JSON:
        return {}

    def route(self) -> JSON:
        return {}  # Each tool's version holds all of it, so a change to one leaves the others' approvals good.


class BuiltIn(Adapter[C]):
    """Describes and previews its tools as an adapter does. The pipeline calls `run` in place of `execute`."""

    preview_reads = False

    @classmethod
    @abstractmethod
    async def run(cls, gateway: Gateway, job: Job) -> Outcome:
        """How the call ends. An outcome of `running` parks it, until `job.waits_on` has ended."""

    async def check(self) -> None:
        """There is no system to be unhealthy."""

    async def execute(self, invocation: Invocation) -> Result:
        raise Permanent("Only the pipeline runs a built-in tool.")
