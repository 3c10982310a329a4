"""What the pipeline reports."""

from typing import TYPE_CHECKING

from gateway.job import Job
from gateway.states import Status
from registry.adapters.base import JSON

if TYPE_CHECKING:
    from gateway.runtime import Gateway


class Recorder:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway

    def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    def answered(self, job: Job, status: Status, error: JSON | None) -> None:
        """A door is about to answer an authenticated call, whatever became of it."""

    def executed(self, job: Job, status: Status, error: JSON | None, attempts: int, seconds: float) -> None:
        """A call has run, here or on a worker."""
